# For compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: perdure-server
    authorization:
      credentials_file: /tmp/perdure-token
    static_configs:
      - targets: ["server:8420"]
  # Docker's DNS gives one address for each replica.
  - job_name: perdure-worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9420
        refresh_interval: 5s
