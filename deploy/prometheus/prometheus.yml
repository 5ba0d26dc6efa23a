global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: onstage
    static_configs:
      - targets: ["learner:7601"] # The learner's --metrics address.
