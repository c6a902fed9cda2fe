apiVersion: 1
providers:
  - name: rollback-ledger
    type: file
    options:
      path: /etc/grafana/dashboards
