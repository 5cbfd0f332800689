# One node with both roles, for development: topics have one replica. The Secret dev-admin says how to connect.
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: dev
spec:
  config:
    auto.create.topics.enable: "true"
    log.retention.hours: "24"
---
apiVersion: ottla.dev/v1alpha1
kind: NodePool
metadata:
  name: dev
spec:
  cluster: dev
  roles: [controller, broker]
  replicas: 1
  storage:
    size: 1Gi
  resources:
    requests: {cpu: 100m, memory: 128Mi}
