# A smaller copy of the base, under other names:
#   kubectl apply -k examples/kustomize/staging
resources: [../base]
namePrefix: staging-
configurations: [references.yaml]
patches:
  - target: {kind: NodePool}
    patch: |
      - {op: add, path: /spec/replicas, value: 1}
      - {op: replace, path: /spec/storage/size, value: 1Gi}
