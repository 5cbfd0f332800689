apiVersion: v2
name: ottla-operator
description: The operator that runs Ottla's Kafka clusters, with its CRDs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
