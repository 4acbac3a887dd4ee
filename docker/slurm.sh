#!/bin/bash
#SBATCH --job-name=gpums
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
#
# One gpums command on a Dask cluster that lasts as long as the job, with a worker for each task:
#   sbatch docker/slurm.sh gpums.sif segment scan.tif labels.zarr
# Submit from a folder that every node sees. See docs/docker.md.
set -euo pipefail

if (($# < 2)); then
    echo "usage: sbatch slurm.sh IMAGE.sif segment|fit ARGUMENT..." >&2
    exit 2
fi
container=(apptainer run ${SLURM_GPUS_ON_NODE:+--nv} "$1")
shift
network=(--protocol tls ${GPUMS_INTERFACE:+--interface "$GPUMS_INTERFACE"})
network+=(--no-dashboard --dashboard-address 127.0.0.1:0)

private=$(mktemp -d "$PWD/.gpums-job.XXXXXX")
started=()
stop() {
    # The command first, so that it can tidy up; the scheduler last.
    for ((i = ${#started[@]} - 1; i >= 0; i--)); do
        kill "${started[i]}" 2>/dev/null || true
        wait "${started[i]}" || true
    done
    rm -rf "$private"
}
trap stop EXIT
trap 'exit 143' TERM

# Other users share the cluster's network, so only holders of this job's key may connect.
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=gpums \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>"$private/openssl.log" ||
    { cat "$private/openssl.log" >&2 && exit 1; }
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
address=(--scheduler-file "$private/scheduler.json")

"${container[@]}" dask scheduler "${address[@]}" "${network[@]}" --port 0 &
started+=($!)

threads=${SLURM_CPUS_PER_TASK:-1}
srun --cpus-per-task "$threads" "${container[@]}" \
    dask worker "${address[@]}" "${network[@]}" --nthreads "$threads" --death-timeout 120 &
started+=($!)

"${container[@]}" "$@" "${address[@]}" --connect-timeout 120 &
started+=($!)
wait $!
