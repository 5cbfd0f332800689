# Three controllers and three brokers, with TLS, SCRAM and ACLs. The Secret demo-admin says how to connect.
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
---
apiVersion: ottla.dev/v1alpha1
kind: NodePool
metadata:
  name: demo-controllers
spec:
  cluster: demo
  roles: [controller]
---
apiVersion: ottla.dev/v1alpha1
kind: NodePool
metadata:
  name: demo-brokers
spec:
  cluster: demo
  roles: [broker]
  storage:
    size: 20Gi
