"""Environment variables for Ray, Tune and the numeric libraries."""

# For every Ray process: no usage statistics, and no request to say so.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",
}

DRIVER = {
    # Ray's handler takes TERM for a crash, and aborts 3 s later, while trials may still be saving.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    # A call after the shutdown would start another Ray, with none of these settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "TUNE_DISABLE_AUTO_INIT": "1",
}

# Holds the user's home folder while Ray's head has a stand-in.
REAL_HOME = "STREAMRL_HOME"

# For a Ray on one machine: it listens on loopback, and looks up no route out.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

# The run folder is the record, so Tune keeps no logs or snapshots of its own.
TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at every verbosity
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # users' code finds its relative paths, as it does under `train`
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),  # the queue offers only trials that fit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}

# Torch's threads are then set for each trial.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

# Or the order of a set of strings, in users' code, would differ from one process to the next.
SAME_HASHES = {"PYTHONHASHSEED": "0"}

# Ray's many idle threads would each keep a heap of their own.
FEW_HEAPS = {"MALLOC_ARENA_MAX": "2"}
