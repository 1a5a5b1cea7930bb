# The service. docs/service.md says how to start it. Passwords go into URLs, so keep to letters and digits.
name: portfolio

x-portfolio: &portfolio
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    PORTFOLIO_DATABASE_URL: postgresql://portfolio:${POSTGRES_PASSWORD:?set it in .env}@postgres/portfolio
    PORTFOLIO_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    PORTFOLIO_DASK_ADDRESS: tcp://scheduler:8786
    PORTFOLIO_STORE_URL: ${PORTFOLIO_STORE_URL:-/store}
    # Passed on if they are set.
    PORTFOLIO_NIGHT_DELAY_HOURS:
    PORTFOLIO_RETRAIN_DAYS:
    PORTFOLIO_SERIES_RETENTION_DAYS:
    PORTFOLIO_TRAINING_DEVICE:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    AWS_ENDPOINT_URL_S3:
    AWS_CA_BUNDLE:
  volumes:
    - ${WORKSPACE:-./workspace}:/workspace
    - store:/store
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-checked: &checked
  interval: 30s
  timeout: 20s
  retries: 3
  start_period: 90s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: portfolio
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"] # for analysts, on this host or through a tunnel
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, portfolio]
      interval: 5s
      retries: 20

  redis: # It keeps nothing: what is due is in the database.
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 20

  migrate:
    <<: *portfolio
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  beat:
    <<: *portfolio
    command: [beat]
    healthcheck:
      <<: *checked
      test: [CMD, portfolio, status, --only, ticks]

  worker:
    <<: *portfolio
    command: [worker]
    env_file: [{ path: .env, required: false }] # for the secrets of digests and live sources
    healthcheck:
      <<: *checked
      test: [CMD, portfolio, status, --only, ticks]

  scheduler:
    <<: *portfolio
    command: [dask-scheduler, --host, 0.0.0.0] # on Compose's own network; no port is published
    volumes: []
    healthcheck:
      <<: *checked
      test: [CMD, portfolio, status, --only, scheduler]

  dask-worker: # docker compose up -d --scale dask-worker=8
    <<: *portfolio
    command: [dask-worker, --processes, "1"]
    volumes: [store:/store]
    deploy:
      replicas: 2
    depends_on:
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *checked
      test: [CMD, portfolio, status, --only, workers, --only, store]

  web:
    <<: *portfolio
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      PORTFOLIO_ADMIN_PASSWORD: ${PORTFOLIO_ADMIN_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

volumes:
  database:
  store:
