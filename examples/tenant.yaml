# A team's topic and user in its own namespace, shop. The KafkaCluster, in the namespace kafka, must allow it:
#   spec: {tenants: [{namespace: shop}]}
apiVersion: ottla.dev/v1alpha1
kind: KafkaTopic
metadata:
  name: shop.carts
spec:
  clusterRef: {name: demo, namespace: kafka}
  partitions: 3
---
apiVersion: ottla.dev/v1alpha1
kind: KafkaUser
metadata:
  name: web
spec:
  clusterRef: {name: demo, namespace: kafka}
  access:
    - {role: Producer, topicPrefix: shop.}
    - {role: Consumer, topicPrefix: shop., group: shop.web}
