#!/bin/bash
# Runs a sweep on Ray, over as many allocations as it takes. `streamrl submit` writes this script for you.
# By hand, with streamrl's environment active (or STREAMRL_PYTHON set), and a time limit well above 5 minutes:
#
#   sbatch --nodes=2 --cpus-per-task=32 --mem=64G --time=24:00:00 sweep.sbatch SPACE [KEY=VALUE...] --out DIR
#
#SBATCH --job-name=streamrl
#SBATCH --signal=B:USR1@300
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

python=${STREAMRL_PYTHON:-python3}
[[ $python == */* && $python != /* ]] && python=$PWD/$python
# Every allocation runs the copy of streamrl and of the space that was made at the start.
snapshot=${STREAMRL_SNAPSHOT:-$("$python" -P -m streamrl.launch snapshot "$@")} || exit
code=${snapshot%/*}/$SLURM_JOB_ID.code
rm -rf "$code" && "$python" -P -m zipfile --extract "$snapshot/code.zip" "$code" && cd "$code" || exit
PYTHONPATH=.${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m streamrl.launch sweep "$snapshot"
