# Tells Kustomize which fields name another resource, so that they follow a prefix or a generated name.
nameReference:
  - kind: KafkaCluster
    fieldSpecs:
      - {kind: NodePool, path: spec/cluster}
      - {kind: KafkaTopic, path: spec/clusterRef/name}
      - {kind: KafkaUser, path: spec/clusterRef/name}
  - kind: Secret
    fieldSpecs:
      - {kind: KafkaCluster, path: spec/tls/caSecret}
      - {kind: KafkaCluster, path: spec/listeners/certificateSecret}
      - {kind: KafkaUser, path: spec/authentication/passwordSecretRef/name}
