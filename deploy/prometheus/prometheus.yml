global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  # The services of docker-compose.yml. Looking them up in DNS finds every container of a scaled one.
  - job_name: rollback-ledger
    dns_sd_configs:
      - names: [processor]
        type: A
        port: 9464
        refresh_interval: 10s
    relabel_configs: &labels
      # The rules combine the processes that share this label. Give each ledger a value of its own.
      - target_label: ledger
        replacement: demo
      - target_label: service
        source_labels: [__meta_dns_name]

  # Each server by itself, never through the proxy: two that answered in turn would look like a counter that resets.
  - job_name: rollback-ledger-servers
    authorization:
      credentials: prometheus-on-this-machine # A viewer's token that is for every app.
    dns_sd_configs:
      - names: [server-1, server-2]
        type: A
        port: 8000
        refresh_interval: 10s
    relabel_configs: *labels
