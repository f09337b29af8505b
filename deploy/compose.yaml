# The demo blog as a whole deployment: docker compose -f deploy/compose.yaml up --build
# It is for trying things out. Its ports are on loopback, and its password and token are no secret.

x-unstale: &unstale
  build: ..
  environment:
    DATABASE_URL: postgresql://blog:blog@postgres/blog
    REDIS_URL: redis://redis:6379
    UNSTALE_EDGE_TOKEN: &token for-the-demo-only
  volumes:
    - ./unstale.toml:/etc/unstale/unstale.toml:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: blog
      POSTGRES_PASSWORD: blog
    volumes:
      - ../worker/unstale/demo/blog.sql:/docker-entrypoint-initdb.d/blog.sql:ro
    healthcheck:
      # Over TCP, which opens only once blog.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=blog]
      interval: 2s
      retries: 30

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]

  install:
    <<: *unstale
    command: [install]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *unstale
    restart: unless-stopped
    depends_on:
      install: { condition: service_completed_successfully }
      redis: { condition: service_started }

  site:
    <<: *unstale
    entrypoint: [uvicorn]
    command: [--factory, "unstale.demo.site:from_environment", --host, 0.0.0.0, --port, "8400"]
    healthcheck: { disable: true }
    restart: unless-stopped
    ports: ["127.0.0.1:8400:8400"]
    depends_on:
      worker: { condition: service_started }

  vcl:
    <<: *unstale
    entrypoint: [sh, -c]
    command: ["unstale edge --reader site:8400 > /vcl/unstale.vcl"]
    user: root # who owns a new volume
    healthcheck: { disable: true }
    volumes:
      - ./unstale.toml:/etc/unstale/unstale.toml:ro
      - vcl:/vcl

  varnish:
    build:
      dockerfile_inline: |
        FROM debian:bookworm-slim
        RUN apt-get update && apt-get install -y --no-install-recommends varnish varnish-modules
    command: [varnishd, -F, -a, "0.0.0.0:6081", -f, /vcl/unstale.vcl, -n, /tmp/varnish]
    environment:
      UNSTALE_EDGE_TOKEN: *token
    volumes:
      - vcl:/vcl:ro
    restart: unless-stopped
    ports: ["127.0.0.1:6081:6081"]
    depends_on:
      vcl: { condition: service_completed_successfully }
      site: { condition: service_started, restart: true } # it looks up the site's address only once

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ./grafana/dashboard.json:/etc/grafana/dashboard.json:ro
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: { condition: service_started }

volumes:
  vcl:
