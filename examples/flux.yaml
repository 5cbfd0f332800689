# The operator and a cluster, by Flux. Set the URL of your copy of this repository, and your registry.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: ottla
spec:
  url: https://git.example.com/ottla
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: ottla-operator
spec:
  interval: 10m
  releaseName: ottla-operator
  targetNamespace: ottla-system
  install: {createNamespace: true}
  chart:
    spec:
      chart: charts/ottla-operator
      sourceRef: {kind: GitRepository, name: ottla}
  values:
    image: {repository: registry.example.com/ottla-operator}
    nodeImage: {repository: registry.example.com/ottla}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: events
spec:
  interval: 10m
  releaseName: events
  targetNamespace: kafka
  dependsOn: [{name: ottla-operator}]
  install: {createNamespace: true}
  chart:
    spec:
      chart: charts/kafka-cluster
      sourceRef: {kind: GitRepository, name: ottla}
  values:
    pools:
      brokers:
        storage: {size: 500Gi}
