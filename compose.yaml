# scripts/compose-env && docker compose up --build --scale worker=3
# docs/guides/deployment.md says how to run your own app in it, and docs/guides/cluster.md how to use the profile `cluster`.

x-perdure: &perdure
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  PERDURE_URL: ${REDIS_SCHEME:-redis}://:${REDIS_PASSWORD:?run scripts/compose-env first}@${REDIS_ADDRESS:-redis:6379/0}
  PERDURE_LOG_FORMAT: json
  PERDURE_ARCHIVE_URL: ${PERDURE_ARCHIVE_URL:-}
  PERDURE_ENCRYPTION_KEYS: ${PERDURE_ENCRYPTION_KEYS:-}

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-redis-check: &redis-check
  <<: *checks
  # redis-cli exits with 0 while the server is still loading.
  test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

x-node: &node
  image: redis:7.4
  profiles: [cluster]
  command: >-
    redis-server --dir /data --appendonly yes --appendfsync always --stream-node-max-bytes 16384
    --maxmemory ${REDIS_MAXMEMORY:-1gb} --maxmemory-policy noeviction
    --requirepass ${REDIS_PASSWORD} --masterauth ${REDIS_PASSWORD}
    --cluster-enabled yes --cluster-node-timeout 5000 --cluster-require-full-coverage no
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD}
  healthcheck: *redis-check
  restart: unless-stopped
  stop_grace_period: 30s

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
    healthcheck: *redis-check
    restart: unless-stopped
    stop_grace_period: 30s

  node1: {<<: *node, volumes: ["node1:/data"]}
  node2: {<<: *node, volumes: ["node2:/data"]}
  node3: {<<: *node, volumes: ["node3:/data"]}
  node4: {<<: *node, volumes: ["node4:/data"]}
  node5: {<<: *node, volumes: ["node5:/data"]}
  node6: {<<: *node, volumes: ["node6:/data"]}

  form-cluster:
    image: redis:7.4
    profiles: [cluster]
    command: [sh, /scripts/form-cluster.sh, node1, node2, node3, node4, node5, node6]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["./scripts:/scripts:ro"]
    depends_on:
      node1: {condition: service_healthy}
      node2: {condition: service_healthy}
      node3: {condition: service_healthy}
      node4: {condition: service_healthy}
      node5: {condition: service_healthy}
      node6: {condition: service_healthy}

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
  node1:
  node2:
  node3:
  node4:
  node5:
  node6:
  work:
  prometheus:
  grafana:
