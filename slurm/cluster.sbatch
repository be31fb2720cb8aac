#!/bin/bash
# Leaves a Ray cluster up for your own `ray job submit`, until `scancel` or the time limit.
# The job's log says how to reach it. With streamrl's environment active (or STREAMRL_PYTHON set):
#
#   sbatch --nodes=2 --cpus-per-task=32 --mem=64G --time=8:00:00 cluster.sbatch
#
#SBATCH --job-name=streamrl-ray
#SBATCH --signal=B:USR1@300
#SBATCH --ntasks-per-node=1
#SBATCH --no-requeue
#SBATCH --no-kill

exec "${STREAMRL_PYTHON:-python3}" -P -m streamrl.launch cluster
