# The operator's image. The tag defaults to the chart's appVersion.
image:
  repository: localhost/ottla-operator
  tag: ""
  pullPolicy: IfNotPresent

# The image of a new KafkaCluster that names none. Existing clusters keep theirs.
nodeImage:
  repository: localhost/ottla
  tag: ""

# The namespaces to serve, with rights in those alone. All, if empty.
watchNamespaces: []

# Lets the operator read hosts, which needs a ClusterRole. Without it brokers have no racks, and a NodePort listener
# needs bootstrapHost and brokerHost.
readNodes: true

# One leads, and another takes over 15 s after its host dies. Clusters keep serving with none, but their status is stale.
replicas: 2

crds:
  # They are upgraded with the chart and kept when it is uninstalled. Turn this off to apply crds/ yourself.
  install: true

monitoring:
  # Needs the Prometheus Operator. The labels are for your Prometheus to select it by.
  podMonitor:
    enabled: false
    labels: {}

# These apply to the operator's own pods.
resources:
  requests: {cpu: 100m, memory: 32Mi}
  limits: {memory: 256Mi}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
