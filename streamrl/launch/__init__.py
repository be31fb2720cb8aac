"""Ray on a Slurm allocation, job submission, and the checks of a node."""
