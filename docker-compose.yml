# docker compose up          one server, on the CPU
# docker compose up gpu      one server, on a GPU
# docker compose up proxy    replicas behind HAProxy
# docker compose run job ... fit or transform on a Dask cluster; see docs/jobs.md

x-build: &build
  context: .
  network: ${TENSOROPS_BUILD_NETWORK:-default}
  args: &build-args
    BASE_IMAGE: ${TENSOROPS_BASE_IMAGE:-python:3.11-slim-bookworm}
    TENSOROPS_TORCH_INDEX:

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# A setting with no value is passed on from the shell, if it is set there.
x-settings: &settings
  TENSOROPS_BACKEND:
  TENSOROPS_WORKERS:
  TENSOROPS_MEMORY_BUDGET:
  TENSOROPS_TOKEN:
  TENSOROPS_LOG_LEVEL:
  TENSOROPS_VOCABULARIES: ${TENSOROPS_VOCABULARIES:+/vocabularies}
  TENSOROPS_FEATURE_SETS: ${TENSOROPS_FEATURE_SETS:+/feature-sets}

x-server: &server
  <<: *confined
  build: *build
  image: tensorops
  environment: *settings
  # /tmp is on disk, since requests may wait there while memory is short.
  # In the short form, a path such as vocab/ would be taken for the name of a volume.
  volumes:
    - /tmp
    - {type: bind, source: "${TENSOROPS_VOCABULARIES:-/dev/null}", target: /vocabularies, read_only: true}
    - {type: bind, source: "${TENSOROPS_FEATURE_SETS:-/dev/null}", target: /feature-sets, read_only: true}
  mem_limit: ${TENSOROPS_MEMORY_LIMIT:-0}
  restart: unless-stopped
  stop_grace_period: 35s

x-dask: &dask
  <<: *confined
  profiles: [cluster]
  build: *build
  image: tensorops
  user: ${TENSOROPS_USER:-10001:10001}
  tmpfs: [/tmp]
  volumes:
    - {type: bind, source: "${TENSOROPS_DATA:-data}", target: /data, bind: {create_host_path: true}}
    - kernels:/var/cache/tensorops
  working_dir: /data
  healthcheck: {disable: true}

x-ports: &ports
  - 127.0.0.1:${TENSOROPS_PUBLISHED_HTTP:-8000}:8000
  - 127.0.0.1:${TENSOROPS_PUBLISHED_GRPC:-50051}:50051

services:
  tensorops:
    <<: *server
    ports: *ports

  gpu:
    <<: *server
    profiles: [gpu]
    build:
      <<: *build
      args: {<<: *build-args, TORCH: cuda}
    image: tensorops:cuda
    environment: {<<: *settings, TENSOROPS_DEVICE: cuda}
    ports: *ports
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  replica:
    <<: *server
    profiles: [scale]
    # Long enough for HAProxy's checks to see a replica turn unready.
    environment: {<<: *settings, TENSOROPS_DRAIN_DELAY: "3"}
    deploy:
      replicas: ${TENSOROPS_REPLICAS:-2}

  proxy:
    <<: *confined
    profiles: [scale]
    image: ${TENSOROPS_PROXY_IMAGE:-haproxy:3.2-alpine}
    user: "99:99"
    command: [haproxy, -db, -f, /etc/haproxy.cfg]
    volumes: ["./deploy/haproxy.cfg:/etc/haproxy.cfg:ro"]
    ports: *ports
    restart: unless-stopped
    depends_on:
      replica: {condition: service_healthy}

  # It runs any code that it is sent, so its port is not published.
  scheduler:
    <<: *dask
    entrypoint: [dask, scheduler, --host, scheduler, --no-dashboard]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('scheduler', 8786))"]
      interval: 2s
      start_period: 60s

  worker:
    <<: *dask
    entrypoint: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    command: [--nthreads, "${TENSOROPS_CLUSTER_THREADS:-1}"]
    restart: on-failure
    deploy:
      replicas: ${TENSOROPS_CLUSTER_WORKERS:-2}
    depends_on:
      scheduler: {condition: service_healthy}

  job:
    <<: *dask
    command: [--help]
    depends_on: [worker]

volumes:
  kernels:
