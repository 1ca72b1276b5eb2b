#!/bin/bash
#SBATCH --job-name=testbed
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --no-kill
#SBATCH --signal=B:TERM@120
#
# A sweep on the nodes of one job. With the testbed's environment active:
#   sbatch examples/deploy/slurm.sh t1 size=paper --out /shared/t1
# It saves shortly before the time limit, and the same command carries on.
# Never run under Slurm: only with stand-ins for srun, ray and testbed. See README.md.
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$SLURMD_NODENAME")
cpus=$SLURM_CPUS_PER_TASK
others=$((SLURM_JOB_NUM_NODES - 1))

ray start --head --node-ip-address="$head" --port=6379 --num-cpus="$cpus" --include-dashboard=false
if ((others > 0)); then
    # The sweep uses these as they join, and goes on if one is lost.
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$cpus" --exclude="$SLURMD_NODENAME" \
        --export=ALL --no-kill --kill-on-bad-exit=0 \
        ray start --address="$head:6379" --num-cpus="$cpus" --block &
fi

# With exec, the sweep gets Slurm's signal. Slurm ends Ray when the sweep exits.
exec testbed sweep "$@" --address "$head:6379" --resume
