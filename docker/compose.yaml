# A Dask scheduler, workers and one gpums job on this host. See docs/docker.md.
# No port is published: whoever reaches a scheduler can run code on its workers.
name: gpums

x-service: &service
  image: gpums
  pull_policy: never
  user: ${GPUMS_USER:?set GPUMS_USER to the uid:gid that owns the data}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes:
    - &data ${GPUMS_DATA:?set GPUMS_DATA to the absolute path of the folder with your images}:/data
    - cache:/cache

x-worker: &worker
  <<: *service
  # Dask takes its thread count and memory limit from the container's. It spills to disk, and
  # /tmp is memory.
  command: [dask, worker, "tcp://scheduler:8786", --no-dashboard, --local-directory, /scratch]
  volumes:
    - *data
    - cache:/cache
    - /scratch
  cpus: ${GPUMS_WORKER_CPUS:-2}
  mem_limit: ${GPUMS_WORKER_MEMORY:-4g}
  depends_on: [scheduler]

services:
  scheduler:
    <<: *service
    build: &build
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    volumes: ["cache:/cache"]

  worker:
    <<: *worker
    scale: ${GPUMS_WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: gpums:cuda
    build:
      <<: *build
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPUMS_GPU:-0}"]
              capabilities: [gpu]

  job:
    <<: *service
    profiles: [job]
    command:
      - segment
      - ${GPUMS_INPUT:-scan.tif}
      - ${GPUMS_OUTPUT:-labels.zarr}
      - --scheduler=tcp://scheduler:8786
      - --connect-timeout=30
    depends_on: [scheduler, worker]

volumes:
  cache:
