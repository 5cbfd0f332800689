apiVersion: v2
name: kafka-cluster
description: A Kafka cluster for the Ottla operator, named after the release
type: application
version: 0.1.0
kubeVersion: ">=1.31.0-0"
