rule_files: [../../../charts/kafka-cluster/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # In the hour, "fast" goes from 60% free to 42%, "calm" stays at 30% and "low" at 10%.
      - {series: 'ottla_disk_free_bytes{kafka_cluster="c", pod="fast"}', values: 600-3x60}
      - {series: 'ottla_disk_free_bytes{kafka_cluster="c", pod="calm"}', values: 300x60}
      - {series: 'ottla_disk_free_bytes{kafka_cluster="c", pod="low"}', values: 100x60}
      - {series: 'ottla_disk_size_bytes{kafka_cluster="c", pod="fast"}', values: 1000x60}
      - {series: 'ottla_disk_size_bytes{kafka_cluster="c", pod="calm"}', values: 1000x60}
      - {series: 'ottla_disk_size_bytes{kafka_cluster="c", pod="low"}', values: 1000x60}
      - {series: 'ottla_disk_full{kafka_cluster="c", pod="full"}', values: 1x60}
      - {series: 'ottla_disk_full{kafka_cluster="c", pod="calm"}', values: 0x60}
      - {series: 'kafka_log_logmanager_offlinelogdirectorycount{kafka_cluster="c", pod="broken"}', values: 1x60}
      - {series: 'ottla_sync_duration_seconds_bucket{kafka_cluster="c", pod="slow", le="1.0"}', values: 0+90x60}
      - {series: 'ottla_sync_duration_seconds_bucket{kafka_cluster="c", pod="slow", le="2.5"}', values: 0+100x60}
      - {series: 'ottla_sync_duration_seconds_bucket{kafka_cluster="c", pod="slow", le="+Inf"}', values: 0+100x60}
      - {series: 'ottla_sync_duration_seconds_bucket{kafka_cluster="c", pod="calm", le="1.0"}', values: 0+100x60}
      - {series: 'ottla_sync_duration_seconds_bucket{kafka_cluster="c", pod="calm", le="+Inf"}', values: 0+100x60}
      - {series: 'kafka_consumergroup_lag{kafka_cluster="c", consumergroup="losing"}', values: 0+1000x60}
      - {series: 'kafka_consumergroup_lag{kafka_cluster="c", consumergroup="gaining"}', values: 900000-1000x60}
      - {series: 'ottla_cluster_condition{kafka_cluster="c", condition="Stalled"}', values: 1x60}
      - {series: 'ottla_cluster_condition{kafka_cluster="other", condition="Ready"}', values: 1x60}
      - {series: 'ottla_damaged_files_total{kafka_cluster="c", pod="repaired"}', values: 0x30 1x30}
      - {series: 'ottla_damaged_files_total{kafka_cluster="c", pod="restarted"}', values: _x30 2x30}
      - {series: 'ottla_damaged_files_total{kafka_cluster="c", pod="calm"}', values: 3x60}
      - {series: 'ottla_damaged_replicas{kafka_cluster="c", pod="waiting"}', values: 1x60}
      - {series: 'ottla_lost_offsets_total{kafka_cluster="c", pod="sole"}', values: 0x30 7x30}
      - {series: 'ottla_lost_offsets_total{kafka_cluster="c", pod="calm"}', values: 0x60}
      - {series: 'ottla_diverged_replicas{kafka_cluster="c", pod="diverged"}', values: 1x60}
      # A restart.
      - {series: 'kafka_server_replicamanager_underreplicatedpartitions{kafka_cluster="c"}', values: 0x50 9x10}
    promql_expr_test:
      - expr: count by (alertname, pod, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="OttlaDiskFilling", pod="fast"}', value: 1}
          - {labels: '{alertname="OttlaDiskFilling", pod="low"}', value: 1}
          - {labels: '{alertname="OttlaDiskFull", pod="full"}', value: 1}
          - {labels: '{alertname="OttlaDirectoryOffline", pod="broken"}', value: 1}
          - {labels: '{alertname="OttlaDamageFound", pod="repaired"}', value: 1}
          - {labels: '{alertname="OttlaDamageFound", pod="restarted"}', value: 1}
          - {labels: '{alertname="OttlaDamageFound", pod="waiting"}', value: 1}
          - {labels: '{alertname="OttlaRecordsLost", pod="sole"}', value: 1}
          - {labels: '{alertname="OttlaReplicaDiverged", pod="diverged"}', value: 1}
          - {labels: '{alertname="OttlaSlowSyncs", pod="slow"}', value: 1}
          - {labels: '{alertname="OttlaConsumerFallingBehind", consumergroup="losing"}', value: 1}
          - {labels: '{alertname="OttlaOperatorStalled"}', value: 1}
