# The cluster of cluster.yaml, with each way in from outside Kubernetes. Keep those that you need.
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
spec:
  listeners:
    - {name: tls, port: 9093}
    - {name: hosts, port: 9094, type: NodePort}
    - {name: balancers, port: 9095, type: LoadBalancer, authentication: MutualTLS}
    - name: proxy
      port: 9096
      type: TLSPassthrough
      bootstrapHost: kafka.example.com
      brokerHost: b{nodeId}.kafka.example.com
      gateway: {name: edge}
