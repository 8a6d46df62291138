# scripts/compose-env && docker compose up --build --scale worker=3
# docs/deployment.md says how to run your own app in it.

x-perdure: &perdure
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  PERDURE_URL: redis://:${REDIS_PASSWORD:?run scripts/compose-env first}@redis:6379/0
  PERDURE_LOG_FORMAT: json
  PERDURE_ARCHIVE_URL: ${PERDURE_ARCHIVE_URL:-}
  PERDURE_ENCRYPTION_KEYS: ${PERDURE_ENCRYPTION_KEYS:-}

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

services:
  redis:
    image: redis:7.4
    command:
      - redis-server
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
      - --stream-node-max-bytes
      - "16384"
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      # redis-cli exits with 0 while the server is still loading.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
    restart: unless-stopped
    stop_grace_period: 30s

  worker:
    <<: *perdure
    command: [perdure, worker, --drain, "25", --metrics-host, 0.0.0.0, --metrics-port, "9420"]
    environment:
      <<: *environment
      PERDURE_APP: ${PERDURE_APP:-refund_desk:app}
      PYTHONPATH: /app
      MODEL: ${MODEL:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    volumes: ["${APP_FOLDER:-./examples}:/app:ro", "work:/home/perdure"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9420/metrics')"]
    stop_grace_period: 35s

  server:
    <<: *perdure
    command: [perdure, serve, --host, 0.0.0.0, --allow-host, server, --tokens, /etc/perdure/tokens.toml]
    environment:
      <<: *environment
      PERDURE_TOKEN: ${PERDURE_TOKEN:?run scripts/compose-env first}
      METRICS_TOKEN: ${METRICS_TOKEN:?run scripts/compose-env first}
    ports: ["127.0.0.1:8420:8420"]
    volumes: ["./ops/monitoring:/etc/perdure:ro"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/healthz')"]
    stop_grace_period: 10s

  prometheus:
    image: prom/prometheus:v2.53.4
    # Its configuration can name a file that holds the token, but not a variable.
    entrypoint: [sh, -c]
    command:
      - >-
        umask 077 && printenv METRICS_TOKEN > /tmp/perdure-token &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    environment:
      METRICS_TOKEN: ${METRICS_TOKEN}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./ops/monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    restart: unless-stopped
    stop_grace_period: 30s

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run scripts/compose-env first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/perdure.json
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./ops/monitoring/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    restart: unless-stopped

volumes:
  redis:
  work:
  prometheus:
  grafana:
