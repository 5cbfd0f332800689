# An application's user in the cluster of cluster.yaml. The Secret checkout gets all that its client needs.
apiVersion: ottla.dev/v1alpha1
kind: KafkaUser
metadata:
  name: checkout
spec:
  clusterRef: {name: demo}
  access:
    - {role: Producer, topic: payments}
    - {role: Consumer, topic: payments, group: checkout}
  quotas:
    producerBytesPerSecond: 10Mi
