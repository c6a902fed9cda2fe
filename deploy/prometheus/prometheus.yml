global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: rollback-ledger
    # The services of docker-compose.yml. Looking them up in DNS finds every replica of a scaled one.
    dns_sd_configs:
      - names: [processor, worker, poller]
        type: A
        port: 9464
        refresh_interval: 10s
    relabel_configs:
      # The rules combine the processes that share this label. Give each ledger a value of its own.
      - target_label: ledger
        replacement: demo
      - target_label: service
        source_labels: [__meta_dns_name]
