# Prometheus reads this file as it is, given the target label kafka_cluster. The chart narrows each
# kafka_cluster!="" to its own cluster, and puts monitoring.alerts.runbookUrl in place of docs/runbook.md.
groups:
  - name: ottla
    rules:
      - alert: OttlaNoActiveController
        expr: sum by (namespace, kafka_cluster) (kafka_controller_kafkacontroller_activecontrollercount{kafka_cluster!=""}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kafka_cluster }} has no active controller, so no leader can change"
          runbook_url: docs/runbook.md#ottlanoactivecontroller

      - alert: OttlaOfflinePartitions
        expr: sum by (namespace, kafka_cluster) (kafka_controller_kafkacontroller_offlinepartitionscount{kafka_cluster!=""}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.kafka_cluster }} have no leader"
          runbook_url: docs/runbook.md#ottlaofflinepartitions

      - alert: OttlaUnderMinIsr
        expr: sum by (namespace, kafka_cluster) (kafka_server_replicamanager_underminisrpartitioncount{kafka_cluster!=""}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.kafka_cluster }} refuse writes with acks=all"
          runbook_url: docs/runbook.md#ottlaunderminisr

      # Long enough for a rolling restart to pass unremarked.
      - alert: OttlaUnderReplicated
        expr: sum by (namespace, kafka_cluster) (kafka_server_replicamanager_underreplicatedpartitions{kafka_cluster!=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.kafka_cluster }} have a replica out of sync"
          runbook_url: docs/runbook.md#ottlaunderreplicated

      - alert: OttlaBrokerFenced
        expr: sum by (namespace, kafka_cluster) (kafka_controller_kafkacontroller_fencedbrokercount{kafka_cluster!=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers of {{ $labels.kafka_cluster }} are fenced"
          runbook_url: docs/runbook.md#ottlabrokerfenced

      - alert: OttlaNodeDown
        expr: up{kafka_cluster!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} of {{ $labels.kafka_cluster }} does not answer Prometheus"
          runbook_url: docs/runbook.md#ottlanodedown

      - alert: OttlaDiskFull
        expr: ottla_disk_full{kafka_cluster!=""} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} refuses writes to {{ $labels.directory }} for want of room"
          runbook_url: docs/runbook.md#ottladiskfull

      - alert: OttlaDiskFilling
        expr: |-
          ottla_disk_free_bytes{kafka_cluster!=""} / ottla_disk_size_bytes{kafka_cluster!=""} < 0.15
          or
          ottla_disk_free_bytes{kafka_cluster!=""} / ottla_disk_size_bytes{kafka_cluster!=""} < 0.5
            and predict_linear(ottla_disk_free_bytes{kafka_cluster!=""}[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.directory }} of {{ or $labels.pod $labels.instance }} is filling up: {{ $value | humanizePercentage }} is free"
          runbook_url: docs/runbook.md#ottladiskfilling

      - alert: OttlaDirectoryOffline
        expr: kafka_log_logmanager_offlinelogdirectorycount{kafka_cluster!=""} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A log directory of {{ or $labels.pod $labels.instance }} has failed"
          runbook_url: docs/runbook.md#ottladirectoryoffline

      # Damage that is found at start-up is counted before the first scrape, so a new series counts as an increase.
      - alert: OttlaDamageFound
        expr: |-
          ottla_damaged_files_total{kafka_cluster!=""} > 0
            unless ottla_damaged_files_total{kafka_cluster!=""} == ottla_damaged_files_total{kafka_cluster!=""} offset 1h
          or ottla_damaged_replicas{kafka_cluster!=""} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has found damaged files"
          runbook_url: docs/runbook.md#ottladamagefound

      - alert: OttlaRecordsLost
        expr: |-
          ottla_lost_offsets_total{kafka_cluster!=""} > 0
            unless ottla_lost_offsets_total{kafka_cluster!=""} == ottla_lost_offsets_total{kafka_cluster!=""} offset 1h
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has given up {{ $value | humanize }} offsets that no replica had"
          runbook_url: docs/runbook.md#ottlarecordslost

      - alert: OttlaReplicaDiverged
        expr: ottla_diverged_replicas{kafka_cluster!=""} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has committed records that the leader lacks"
          runbook_url: docs/runbook.md#ottlareplicadiverged

      - alert: OttlaSlowSyncs
        expr: histogram_quantile(0.99, rate(ottla_sync_duration_seconds_bucket{kafka_cluster!=""}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs in {{ $labels.directory }} of {{ or $labels.pod $labels.instance }} take {{ $value | humanizeDuration }}"
          runbook_url: docs/runbook.md#ottlaslowsyncs

      # The group is asked for by name, and not by broker, since its coordinator moves.
      - alert: OttlaConsumerFallingBehind
        expr: |-
          sum by (namespace, kafka_cluster, consumergroup) (kafka_consumergroup_lag{kafka_cluster!=""}) > 10000
          and
          sum by (namespace, kafka_cluster, consumergroup) (kafka_consumergroup_lag{kafka_cluster!=""})
            > sum by (namespace, kafka_cluster, consumergroup) (kafka_consumergroup_lag{kafka_cluster!=""} offset 10m)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanize }} records behind, and losing ground"
          runbook_url: docs/runbook.md#ottlaconsumerfallingbehind

      - alert: OttlaCertificateExpiring
        expr: ottla_certificate_expiration_timestamp_seconds{kafka_cluster!=""} - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate {{ or $labels.listener $labels.certificate }} of {{ $labels.kafka_cluster }} has {{ $value | humanizeDuration }} left"
          runbook_url: docs/runbook.md#ottlacertificateexpiring

      - alert: OttlaOperatorStalled
        expr: ottla_cluster_condition{kafka_cluster!="", condition="Stalled"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot carry out the manifest of {{ $labels.kafka_cluster }}"
          runbook_url: docs/runbook.md#ottlaoperatorstalled
