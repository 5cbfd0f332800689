# Generated from operator/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kafkausers.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: KafkaUser
    plural: kafkausers
    shortNames:
    - oku
    singular: kafkauser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.principal
      name: Principal
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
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
        description: A user of a KafkaCluster.
        properties:
          spec:
            description: >-
              A client's identity and rights. The operator puts all that the client needs in
              a Secret beside it.
            properties:
              access:
                description: What the user may produce to and consume from.
                items:
                  properties:
                    group:
                      description: The group that a Consumer may join and commit offsets for, or * for all.
                      maxLength: 249
                      minLength: 1
                      nullable: true
                      type: string
                    role:
                      description: >-
                        A Producer may write and a Consumer may read. Both may see the topic and its
                        settings.
                      enum:
                      - Producer
                      - Consumer
                      type: string
                    topic:
                      description: One topic, or * for all.
                      maxLength: 249
                      nullable: true
                      pattern: ^([a-zA-Z0-9._-]+|\*)$
                      type: string
                    topicPrefix:
                      description: All topics that start with this.
                      maxLength: 249
                      nullable: true
                      pattern: ^[a-zA-Z0-9._-]+$
                      type: string
                    transactionalIdPrefix:
                      description: A Producer may use the transactional ids that start with this.
                      maxLength: 249
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - role
                  type: object
                  x-kubernetes-validations:
                  - message: give either topic or topicPrefix
                    rule: has(self.topic) != has(self.topicPrefix)
                  - message: only a Consumer has a group
                    rule: self.role == 'Consumer' || !has(self.group)
                  - message: only a Producer has transactional ids
                    rule: self.role == 'Producer' || !has(self.transactionalIdPrefix)
                maxItems: 200
                type: array
              acls:
                description: >-
                  Further ACLs, in Kafka's own terms. The user has none but these and those of
                  access.
                items:
                  properties:
                    effect:
                      default: Allow
                      description: A Deny wins over any Allow.
                      enum:
                      - Deny
                      - Allow
                      type: string
                    name:
                      description: The resource's name, or * for all of its kind.
                      maxLength: 249
                      minLength: 1
                      nullable: true
                      type: string
                    operations:
                      description: Kafka's operations, but for ClusterAction, which is the nodes' own.
                      items:
                        enum:
                        - All
                        - Read
                        - Write
                        - Create
                        - Delete
                        - Alter
                        - Describe
                        - DescribeConfigs
                        - AlterConfigs
                        - IdempotentWrite
                        type: string
                      maxItems: 10
                      minItems: 1
                      type: array
                    pattern:
                      default: Literal
                      description: Whether name is the whole name or its start.
                      enum:
                      - Literal
                      - Prefixed
                      type: string
                    resource:
                      description: The kind of resource.
                      enum:
                      - Topic
                      - Group
                      - Cluster
                      - TransactionalId
                      type: string
                  required:
                  - operations
                  - resource
                  type: object
                  x-kubernetes-validations:
                  - message: a Cluster has no name or pattern, and any other resource needs a name
                    rule: "self.resource == 'Cluster' ? !has(self.name) && self.pattern == 'Literal' : has(self.name)"
                  - message: "All on the Cluster would let a client act as a broker: name the operations"
                    rule: >-
                      self.resource != 'Cluster' || self.effect == 'Deny' || !('All' in
                      self.operations)
                maxItems: 200
                type: array
              authentication:
                default:
                  type: ScramSha512
                description: How the user proves who it is.
                properties:
                  passwordSecretRef:
                    description: A password of your own, in this namespace. Defaults to a random one.
                    nullable: true
                    properties:
                      key:
                        description: The key in it.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  type:
                    default: ScramSha512
                    description: A password, or a certificate from the cluster's authority.
                    enum:
                    - ScramSha512
                    - MutualTLS
                    type: string
                type: object
                x-kubernetes-validations:
                - message: the type is part of the principal, and cannot be changed
                  rule: self.type == oldSelf.type
                - message: only ScramSha512 has a password
                  rule: "!has(self.passwordSecretRef) || self.type == 'ScramSha512'"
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
                - message: a user cannot move to another cluster
                  rule: self == oldSelf
              listener:
                description: >-
                  The listener that the Secret points to. Defaults to the first with the user's
                  kind of authentication.
                maxLength: 15
                nullable: true
                type: string
              quotas:
                default: {}
                description: Limits on each broker, for all of the user's clients together.
                properties:
                  consumerBytesPerSecond:
                    description: Kafka's consumer_byte_rate.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  producerBytesPerSecond:
                    description: Kafka's producer_byte_rate.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  requestPercent:
                    description: "Kafka's request_percentage: the share of one thread's time."
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              secretName:
                description: The Secret to make. Defaults to the resource's name.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: secretName cannot be changed
              rule: >-
                has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) ||
                self.secretName == oldSelf.secretName)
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
              principal:
                description: The user as Kafka's ACLs and logs name it.
                nullable: true
                type: string
              secretName:
                description: The Secret with all that a client needs.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: KafkaUser
        type: object
        x-kubernetes-validations:
        - message: the name must start with a letter and have at most 40 of a-z, 0-9 and '-'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
    selectableFields:
    - jsonPath: .spec.clusterRef.name
    served: true
    storage: true
    subresources:
      status: {}
