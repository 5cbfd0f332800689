# Generated from operator/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kafkatopics.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: KafkaTopic
    plural: kafkatopics
    shortNames:
    - okt
    singular: kafkatopic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.replicationFactor
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A topic in a KafkaCluster.
        properties:
          spec:
            description: >-
              A topic. The operator creates it or adopts it, and undoes changes that are made
              any other way.
            properties:
              clusterRef:
                description: The KafkaCluster.
                properties:
                  name:
                    description: The KafkaCluster's name.
                    maxLength: 40
                    minLength: 1
                    pattern: ^[a-z][-a-z0-9]*$
                    type: string
                  namespace:
                    description: >-
                      Defaults to this resource's. A cluster in another must list this one among its
                      tenants.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: a topic cannot move to another cluster
                  rule: self == oldSelf
              config:
                additionalProperties:
                  maxItems: 0
                  maxProperties: 0
                  minItems: 1
                  minProperties: 1
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  All of the topic's own settings, by Kafka's names. Any other is reset to the
                  cluster's default.
                type: object
              deletionPolicy:
                default: Retain
                description: Whether the topic and its records stay or go when this resource is deleted.
                enum:
                - Retain
                - Delete
                type: string
              partitions:
                description: |-
                  At least as many as the topic has. If unset, a new topic gets the cluster's num.partitions and an existing one
                  keeps its own.
                format: int32
                maximum: 100000.0
                minimum: 1.0
                nullable: true
                type: integer
              replicationFactor:
                description: >-
                  A change moves data. If unset, a new topic gets the cluster's default and an
                  existing one keeps its own.
                format: int32
                maximum: 9.0
                minimum: 1.0
                nullable: true
                type: integer
              topicName:
                description: >-
                  The name in Kafka. Defaults to the resource's name. A tenant's must start with
                  its prefix.
                maxLength: 249
                nullable: true
                pattern: ^[a-zA-Z0-9._-]+$
                type: string
                x-kubernetes-validations:
                - message: the names . and .. are illegal, and those that start with __ are Kafka's own
                  rule: "!(self in ['.', '..']) && !self.startsWith('__')"
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: a topic cannot be renamed
              rule: >-
                has(self.topicName) == has(oldSelf.topicName) && (!has(self.topicName) ||
                self.topicName == oldSelf.topicName)
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                description: Ready, Reconciling and Stalled.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partitions:
                description: The partitions that the topic has.
                format: int32
                nullable: true
                type: integer
              replicationFactor:
                description: The replicas that its first partition has.
                format: int32
                nullable: true
                type: integer
              topicId:
                description: Kafka's id of the topic that this resource manages.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: KafkaTopic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
