apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: events
spec: {}
---
apiVersion: ottla.dev/v1alpha1
kind: NodePool
metadata:
  name: events
spec:
  cluster: events
  roles: [controller, broker]
  storage:
    size: 100Gi
---
apiVersion: ottla.dev/v1alpha1
kind: KafkaTopic
metadata:
  name: clicks
spec:
  clusterRef: {name: events}
  topicName: clicks
