#!/usr/bin/env bash
# Runs qnet across Slurm time limits: on SIGUSR1 the job writes a checkpoint, is requeued, and resumes.
#
#   sbatch [SLURM OPTIONS] launch/slurm.sbatch FILE OUT [OPTIONS OF qnet run]
#
# QNET_LAUNCHER starts the ranks: "srun --mpi=pmix" (the default; Open MPI), "srun --mpi=pmi2"
# (MPICH) or "mpirun". Load your modules and activate qnet's environment before submitting.
#
#SBATCH --job-name=qnet
#SBATCH --ntasks=12
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

if [ $# -lt 2 ]; then
    echo "usage: sbatch slurm.sbatch FILE OUT [OPTIONS OF qnet run]" >&2
    exit 2
fi
read -ra launcher <<<"${QNET_LAUNCHER:-srun --mpi=pmix}"
interrupted_status=75
max_restarts=${QNET_MOST_RESTARTS:-100}

# The launcher runs in the background, since bash defers traps while a foreground command runs.
received_usr1=false
trap 'received_usr1=true; kill -USR1 "$!"' USR1
"${launcher[@]}" qnet run "$1" --out "$2" --resume "${@:3}" &
while kill -0 "$!" 2>/dev/null; do wait "$!"; done
wait "$!"
status=$?

# Retries a command with exponential backoff, since Slurm's controller may be busy or restarting.
retry_command() {
    for delay in 1 2 4 8 16; do
        "$@" && return
        sleep $delay
    done
    "$@"
}

# If SIGUSR1 arrives while the ranks are still starting, they exit with a status other than 75.
if [ $status = $interrupted_status ] || { $received_usr1 && [ $status != 0 ]; }; then
    if [ "${SLURM_RESTART_COUNT:-0}" -ge "$max_restarts" ]; then
        echo "qnet: not requeued after QNET_MOST_RESTARTS=$max_restarts restarts; resubmit to resume" >&2
    else
        # Do not requeue a cancelled job, whose state is not RUNNING. An unknown state counts as RUNNING,
        # because scancel also sends SIGTERM, which terminates this script.
        state=$(retry_command squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)
        if [ "${state:-RUNNING}" = RUNNING ]; then
            retry_command scontrol requeue "$SLURM_JOB_ID" ||
                echo "qnet: scontrol could not requeue job $SLURM_JOB_ID; resubmit to resume" >&2
        fi
    fi
fi
exit $status
