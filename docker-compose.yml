# Two replicas behind a proxy, with Redis, Prometheus and Grafana.
# It needs secrets in a file named .env; docs/operations/deploy.md shows how to make it.
name: manyarms

x-manyarms: &manyarms
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *manyarms
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    MANYARMS_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/operations/deploy.md}@redis:6379
    MANYARMS_ADMIN_KEYS: ${ADMIN_KEY:?see docs/operations/deploy.md}
    MANYARMS_API_KEYS: ${API_KEY:?see docs/operations/deploy.md}
    MANYARMS_READ_KEYS: ${READ_KEY:?see docs/operations/deploy.md}
    MANYARMS_WORKERS: ${WORKERS:-1}
  depends_on:
    redis: {condition: service_healthy}

services:
  replica-1: *replica
  replica-2: *replica

  proxy:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    environment:
      LISTEN: :8000
      REPLICA_1: replica-1:8000
      REPLICA_2: replica-2:8000
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:${PROXY_PORT:-8000}:8000"]
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/operations/deploy.md}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --save
      - ""
      - --maxmemory
      - ${REDIS_MEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/operations/deploy.md}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 5m
    volumes: ["redis:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [manyarms_read_key]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/operations/deploy.md}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]

  traffic:
    <<: *manyarms
    profiles: [traffic]
    command: [loadtest, --rate=200, --duration=600, --keep]
    environment:
      MANYARMS_URL: http://proxy:8000
      MANYARMS_KEY: ${ADMIN_KEY:?see docs/operations/deploy.md}
    healthcheck: {disable: true}
    depends_on: [proxy]

secrets:
  manyarms_read_key:
    environment: READ_KEY

volumes:
  redis:
  prometheus:
  grafana:
