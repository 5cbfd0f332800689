# With the pools of cluster.yaml, this takes over an Apache Kafka cluster: see docs/kubernetes-migrating.md.
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
spec:
  tls:
    caSecret: kafka-ca # So that its clients trust the new brokers.
  join:
    clusterId: b3R0bGEtcGVlci0wMDAwMQ
    controllers: [kafka-1.example.com:9090, kafka-2.example.com:9090, kafka-3.example.com:9090]
    brokers: [kafka-1.example.com:9091, kafka-2.example.com:9091]
    caSecret: kafka-ca
    nodeSubjects: [CN=kafka]
    listenerNames: {replication: INTERNAL, tls: SASL_SSL}
