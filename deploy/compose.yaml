# A scheduler and workers on a network of their own. No port is published: the job runs inside.
#
#   export DATA=$PWD OWNER=$(id -u):$(id -g)
#   docker compose -f deploy/compose.yaml run --rm map images --fields survey.gpkg --label crop --out run
#   docker compose -f deploy/compose.yaml down
name: fieldlink

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  user: ${OWNER:-1000:1000}
  volumes:
    - ${DATA:?Set DATA to the directory that holds the images and the survey}:/data
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT: 60s
    # Passed on where they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    AWS_ENDPOINT_URL_S3:
    AWS_NO_SIGN_REQUEST:
    AWS_S3_ENDPOINT:
    AWS_HTTPS:
    AWS_VIRTUAL_HOSTING:

services:
  scheduler:
    <<: *node
    command: [dask, scheduler, --dashboard-address, "127.0.0.1:8787"]
  worker:
    <<: *node
    # Keep --memory-limit equal to mem_limit: Dask's default divides it by the host's core count.
    command: [dask, worker, --nthreads, "1", --memory-limit, 2GiB, --dashboard-address, "127.0.0.1:0"]
    depends_on: [scheduler]
    mem_limit: 2g
    deploy:
      replicas: ${WORKERS:-4}
  map:
    <<: *node
    entrypoint: [dask-submit, /opt/fieldlink/pipelines/agri_map.py]
    depends_on: [worker]
    profiles: [job]
