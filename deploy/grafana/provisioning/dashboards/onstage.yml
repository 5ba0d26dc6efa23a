apiVersion: 1
providers:
  - {name: onstage, type: file, options: {path: /etc/grafana/dashboards}}
