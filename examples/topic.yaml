# A topic in the cluster of cluster.yaml. It stays when this resource is deleted.
apiVersion: ottla.dev/v1alpha1
kind: KafkaTopic
metadata:
  name: payments
spec:
  clusterRef: {name: demo}
  partitions: 12
  replicationFactor: 3
  config:
    retention.ms: "259200000"
