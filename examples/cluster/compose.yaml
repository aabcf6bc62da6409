# A cluster to try on one machine: POSTGRES_PASSWORD=... docker compose up --build
# Letters and digits only, since the password goes into a URL.
name: watchbill

x-watchbill: &watchbill
  build:
    context: ../..
    dockerfile: examples/cluster/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 35s  # calls in flight get 20 seconds
  environment:
    DATABASE_URL: postgresql://watchbill:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}@postgres/watchbill
  volumes:
    - .:/etc/watchbill:ro
  depends_on:
    postgres:
      condition: service_healthy
    temporal:
      condition: service_healthy

services:
  node:
    <<: *watchbill
    ports:
      - 127.0.0.1:8470:8470

  worker:
    <<: *watchbill
    command: [worker, --runtime, reports]
    deploy:
      replicas: 2

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: watchbill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, watchbill]
      interval: 2s
      retries: 30

  # Temporal's development server, which forgets everything when it stops. The nodes hand unfinished runs over again.
  temporal:
    image: temporalio/temporal:latest
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 2s
      retries: 30

volumes:
  postgres:
