# A scheduler and workers on one host. docs/clusters.md shows how to use it.
#
# Whoever reaches a dask scheduler can run any code on its workers, so no port is published: the
# client is a container on the same network.
name: wsiproc

x-wsiproc: &wsiproc
  image: wsiproc:local
  pull_policy: never
  user: "${WSIPROC_USER:-10001}"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-volumes: &volumes
  - "${SLIDES:?set SLIDES to the folder of slides}:/slides:ro"
  - "${RESULTS:?set RESULTS to the folder for results}:/results"

services:
  scheduler:
    <<: *wsiproc
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *wsiproc
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --no-dashboard]
    volumes: *volumes
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2

  client:
    <<: *wsiproc
    profiles: [client]
    entrypoint: [wsiproc]
    command: [--help]
    volumes: *volumes
    depends_on: [worker]
