resources: [cluster.yaml]
