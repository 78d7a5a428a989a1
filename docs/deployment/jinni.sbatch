#!/bin/bash
# Lends a Slurm allocation to a Jinni grid, until its time is up or it has been idle for 10 minutes.
#
#     read -rs JINNI_TOKEN && export JINNI_TOKEN
#     sbatch --array=1-8 --cpus-per-task=16 --mem=32G jinni.sbatch --lookup HOST
#
# Each job is one host. The arguments are options of `jinni compute`.
#
#SBATCH --job-name=jinni
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=4:00:00
# Two minutes before its time is up, the host finishes its running tasks and takes no more.
#SBATCH --signal=B:USR1@120
set -eu

# Several jobs may share a node, so each has its own name, port and cache.
export JINNI_NAME=${JINNI_NAME:-$SLURMD_NODENAME-$SLURM_JOB_ID}
export JINNI_PORT=${JINNI_PORT:-0}
export JINNI_IDLE_EXIT=${JINNI_IDLE_EXIT:-10m}
JINNI_CACHE_DIR=$(mktemp -d -p "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}")
export JINNI_CACHE_DIR
trap 'rm -rf "$JINNI_CACHE_DIR"' EXIT

jinni compute "$@" &
host=$!
trap 'kill -TERM $host 2>/dev/null || true' USR1 TERM
# A signal ends `wait` early.
until wait $host; do
    status=$?
    kill -0 $host 2>/dev/null || exit $status
done
