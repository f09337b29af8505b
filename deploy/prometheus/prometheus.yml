global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: unstale
    static_configs:
      - targets: ["worker:9410"]
  - job_name: site
    static_configs:
      - targets: ["site:8400"]
