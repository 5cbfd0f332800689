# As in a KafkaCluster's spec: see docs/kubernetes-reference.md. With no listeners there is one with TLS and SCRAM.
listeners: []
tls: {}
authorization: {}
tenants: []
networkPolicy: {}
join: {}
image: ""
metadataVersion: ""
durability: {}
config: {}
rack: {}
rebalance: {}
restartToken: ""
hibernate: false
paused: false

# Each entry is the spec of a NodePool named RELEASE-KEY. Set one to null to leave it out.
pools:
  controllers:
    roles: [controller]
    replicas: 3
  brokers:
    roles: [broker]
    replicas: 3
    storage:
      size: 100Gi

# The first two need the Prometheus Operator. Their labels are for your Prometheus to select them by.
monitoring:
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Where docs/runbook.md is published, for the alerts to link to.
    runbookUrl: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
