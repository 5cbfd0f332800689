# The operator and a cluster, by Argo CD. Set the URL of your copy of this repository, and your registry.
# argocd-health.yaml teaches Argo CD when they are healthy.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: ottla-operator
spec:
  project: default
  destination: {name: in-cluster, namespace: ottla-system}
  source:
    repoURL: https://git.example.com/ottla
    targetRevision: main
    path: charts/ottla-operator
    helm:
      valuesObject:
        image: {repository: registry.example.com/ottla-operator}
        nodeImage: {repository: registry.example.com/ottla}
  syncPolicy:
    automated: {selfHeal: true} # No pruning: deleting a CRD would delete every cluster.
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: events
spec:
  project: default
  destination: {name: in-cluster, namespace: kafka}
  source:
    repoURL: https://git.example.com/ottla
    targetRevision: main
    path: charts/kafka-cluster
    helm:
      valuesObject:
        pools:
          brokers:
            storage: {size: 500Gi}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
    retry: {limit: 10} # Until the operator's CRDs are there.
