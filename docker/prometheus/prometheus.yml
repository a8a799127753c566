global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: mcp-tool-store
    # Compose's DNS gives one address for each replica.
    dns_sd_configs:
      - names: [tool-store]
        type: A
        port: 7420
        refresh_interval: 15s
