global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  # Scrape each replica directly. Through a proxy, their counters would be mixed up.
  - job_name: manyarms
    authorization:
      credentials_file: /run/secrets/manyarms_read_key
    static_configs:
      - targets: [replica-1:8000, replica-2:8000]
