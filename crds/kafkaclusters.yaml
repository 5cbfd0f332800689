# Generated from operator/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kafkaclusters.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: KafkaCluster
    plural: kafkaclusters
    shortNames:
    - okc
    singular: kafkacluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.brokers.ready
      name: Brokers
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Balanced")].status
      name: Balanced
      type: string
    - jsonPath: .status.listeners[0].bootstrapServers
      name: Bootstrap
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Kafka cluster run by Ottla.
        properties:
          spec:
            default: {}
            description: >-
              What holds for every node of a cluster. The nodes themselves come from
              NodePools.
            properties:
              authorization:
                default:
                  enabled: true
                description: Whether clients need ACLs.
                properties:
                  enabled:
                    default: true
                    description: >-
                      If so, what no ACL allows is denied. If not, whoever can connect can do
                      anything.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: authorization cannot be changed
                  rule: self == oldSelf
              config:
                additionalProperties:
                  maxItems: 0
                  maxProperties: 0
                  minItems: 1
                  minProperties: 1
                  x-kubernetes-preserve-unknown-fields: true
                description: Kafka settings for every node, by their names in server.properties.
                type: object
              durability:
                default:
                  mode: Fsync
                description: How many copies of a record are kept, and when a copy counts.
                properties:
                  minInSyncReplicas:
                    description: >-
                      In-sync replicas that a write with acks=all needs. Starts as 2, or as 1 with
                      fewer than three replicas.
                    format: int32
                    maximum: 9.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  mode:
                    default: Fsync
                    description: >-
                      With Fsync a replica counts once the record is on its disk; with Replicated,
                      once it is in its page cache.
                    enum:
                    - Fsync
                    - Replicated
                    type: string
                  replicationFactor:
                    description: |-
                      Replicas of a new topic and of internal topics. Starts as 3, or as the number of brokers if the cluster
                      is created with fewer. A change leaves existing topics as they are.
                    format: int32
                    maximum: 9.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              hibernate:
                default: false
                description: Stops every node and keeps the volumes.
                type: boolean
              image:
                description: >-
                  The nodes' image. Defaults to the operator's choice when the cluster was
                  created, whatever it is upgraded to.
                maxLength: 512
                minLength: 1
                nullable: true
                type: string
              join:
                description: >-
                  Makes the pools join a cluster that runs elsewhere. Remove it once the old
                  nodes are stopped for good.
                nullable: true
                properties:
                  brokers:
                    description: >-
                      HOST:PORT of some of its brokers, on the listener that brokers use among
                      themselves.
                    items:
                      maxLength: 260
                      pattern: ^([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}$
                      type: string
                    maxItems: 9
                    minItems: 1
                    type: array
                  caSecret:
                    description: >-
                      A Secret with the tls.crt and tls.key of the authority that signed its nodes'
                      certificates.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  clusterId:
                    description: The cluster's id.
                    maxLength: 22
                    pattern: ^[-_A-Za-z0-9]{22}$
                    type: string
                  controllers:
                    description: HOST:PORT of every one of its controllers.
                    items:
                      maxLength: 260
                      pattern: ^([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}$
                      type: string
                    maxItems: 9
                    minItems: 1
                    type: array
                  direction:
                    default: TakeOver
                    description: >-
                      TakeOver moves every replica and vote to the pools. HandBack moves them to its
                      own nodes, and stops the pools.
                    enum:
                    - TakeOver
                    - HandBack
                    type: string
                  listenerNames:
                    additionalProperties:
                      maxLength: 64
                      pattern: ^[A-Z][-A-Z0-9_]*$
                      type: string
                    default: {}
                    description: |-
                      Its names for the listeners, where they are not ours in upper case. The keys are controller, replication and
                      the names in listeners.
                    maxProperties: 10
                    type: object
                  nodeSubjects:
                    description: >-
                      The subjects of those certificates, such as "CN=kafka,O=example". They become
                      super users.
                    items:
                      maxLength: 256
                      pattern: ^[A-Za-z]+=[-A-Za-z0-9 =,._*]+$
                      type: string
                    maxItems: 200
                    minItems: 1
                    type: array
                required:
                - brokers
                - caSecret
                - clusterId
                - controllers
                - nodeSubjects
                type: object
                x-kubernetes-validations:
                - message: clusterId cannot be changed
                  rule: self.clusterId == oldSelf.clusterId
                - message: listenerNames cannot be changed
                  rule: self.listenerNames == oldSelf.listenerNames
              listeners:
                default:
                - allowInsecure: false
                  authentication: ScramSha512
                  name: tls
                  port: 9093
                  tls: true
                  type: Internal
                description: >-
                  Where clients connect. Defaults to one inside Kubernetes, with TLS and SCRAM. A
                  change rolls the brokers.
                items:
                  properties:
                    allowFrom:
                      description: Who may connect, as in a NetworkPolicy's from. Defaults to anyone.
                      items:
                        description: >-
                          NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain
                          combinations of fields are allowed
                        properties:
                          ipBlock:
                            description: >-
                              ipBlock defines policy on a particular IPBlock. If this field is set then
                              neither of the other fields can be.
                            properties:
                              cidr:
                                description: >-
                                  cidr is a string representing the IPBlock Valid examples are "192.168.1.0/24"
                                  or "2001:db8::/64"
                                type: string
                              except:
                                description: >-
                                  except is a slice of CIDRs that should not be included within an IPBlock Valid
                                  examples are "192.168.1.0/24" or "2001:db8::/64" Except values will be rejected
                                  if they are outside the cidr range
                                items:
                                  type: string
                                type: array
                            required:
                            - cidr
                            type: object
                          namespaceSelector:
                            description: |-
                              namespaceSelector selects namespaces using cluster-scoped labels. This field follows standard label selector semantics; if present but empty, it selects all namespaces.

                              If podSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the namespaces selected by namespaceSelector. Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                          podSelector:
                            description: |-
                              podSelector is a label selector which selects pods. This field follows standard label selector semantics; if present but empty, it selects all pods.

                              If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the Namespaces selected by NamespaceSelector. Otherwise it selects the pods matching podSelector in the policy's own namespace.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                        type: object
                      type: array
                    allowInsecure:
                      default: false
                      description: Accepts a listener that is reached from outside and lacks TLS or authentication.
                      type: boolean
                    annotations:
                      additionalProperties:
                        type: string
                      description: >-
                        For the listener's own Services or TLSRoutes. In a value, {host} stands for
                        brokerHost or bootstrapHost.
                      type: object
                    authentication:
                      default: ScramSha512
                      description: How clients prove who they are. With None each is User:ANONYMOUS.
                      enum:
                      - ScramSha512
                      - MutualTLS
                      - None
                      type: string
                    bootstrapHost:
                      description: >-
                        The name that clients start from. Defaults to the load balancer's address, or
                        those of the brokers' hosts.
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    bootstrapNodePort:
                      description: The node port that clients start from. Defaults to one that Kubernetes picks.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    brokerHost:
                      description: |-
                        The name that a broker advertises, in which {nodeId} stands for its id. Defaults to its load balancer's
                        address, or its host's.
                      maxLength: 253
                      nullable: true
                      pattern: ^([a-z0-9]|\{nodeId\})([-.]?([a-z0-9]|\{nodeId\}))*$
                      type: string
                    certificateSecret:
                      description: |-
                        A Secret with tls.crt and tls.key for the brokers to show, and ca.crt unless clients trust its issuer anyway.
                        Changes are taken up with no restart. Defaults to certificates from the cluster's authority.
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    externalTrafficPolicy:
                      description: |-
                        Of the listener's own Services. Defaults to Local, which preserves client addresses, if allowFrom has an
                        ipBlock, and otherwise to Cluster.
                      enum:
                      - Cluster
                      - Local
                      - null
                      nullable: true
                      type: string
                    gateway:
                      description: >-
                        The Gateway for the operator to attach TLSRoutes to. Without one, route the
                        names yourself.
                      nullable: true
                      properties:
                        name:
                          description: The Gateway's name.
                          type: string
                        namespace:
                          description: Defaults to the cluster's.
                          nullable: true
                          type: string
                        sectionName:
                          description: >-
                            The Gateway's listener, which must be in Passthrough mode. Defaults to all that
                            fit.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    ipFamilyPolicy:
                      description: >-
                        Of the listener's own Services. Defaults to PreferDualStack for NodePort, and
                        SingleStack for LoadBalancer.
                      enum:
                      - SingleStack
                      - PreferDualStack
                      - RequireDualStack
                      - null
                      nullable: true
                      type: string
                    name:
                      description: >-
                        Names the listener, its port in the Services, and the Services that lead to it
                        from outside.
                      maxLength: 15
                      pattern: ^[a-z][a-z0-9]*$
                      type: string
                      x-kubernetes-validations:
                      - message: the names controller, replication, http, bootstrap and quorum are taken
                        rule: "!(self in ['controller', 'replication', 'http', 'bootstrap', 'quorum'])"
                    port:
                      description: The port of the bootstrap Service and of each broker.
                      format: int32
                      maximum: 65535.0
                      minimum: 1024.0
                      type: integer
                      x-kubernetes-validations:
                      - message: the ports 9090, 9091 and 9404 are taken by the nodes themselves
                        rule: "!(self in [9090, 9091, 9404])"
                    proxyPort:
                      description: The port on which clients reach the proxy. Defaults to 443.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    tls:
                      default: true
                      description: Whether connections are encrypted.
                      type: boolean
                    type:
                      default: Internal
                      description: |-
                        Internal is for clients in Kubernetes. NodePort and LoadBalancer give each broker a Service of that type.
                        TLSPassthrough is for a proxy that routes by TLS host name.
                      enum:
                      - Internal
                      - NodePort
                      - LoadBalancer
                      - TLSPassthrough
                      type: string
                  required:
                  - name
                  - port
                  type: object
                  x-kubernetes-validations:
                  - message: "a listener that is reached from outside needs TLS and authentication, or allowInsecure: true"
                    rule: >-
                      self.type == 'Internal' || self.allowInsecure || (self.tls &&
                      self.authentication != 'None')
                  - message: MutualTLS, TLSPassthrough and certificateSecret need tls
                    rule: >-
                      self.tls || !(self.authentication == 'MutualTLS' || self.type ==
                      'TLSPassthrough' || has(self.certificateSecret))
                  - message: TLSPassthrough needs bootstrapHost, and a brokerHost with {nodeId} in it
                    rule: >-
                      self.type != 'TLSPassthrough' || (has(self.bootstrapHost) &&
                      has(self.brokerHost) && self.brokerHost.contains('{nodeId}'))
                  - message: each broker has its own load balancer, so brokerHost needs {nodeId} in it
                    rule: >-
                      self.type != 'LoadBalancer' || !has(self.brokerHost) ||
                      self.brokerHost.contains('{nodeId}')
                  - message: bootstrapHost, brokerHost and annotations are not for an Internal listener
                    rule: >-
                      self.type != 'Internal' || !(has(self.bootstrapHost) || has(self.brokerHost) ||
                      has(self.annotations))
                  - message: proxyPort and gateway are only for TLSPassthrough
                    rule: self.type == 'TLSPassthrough' || !(has(self.proxyPort) || has(self.gateway))
                  - message: with no gateway there is no TLSRoute to put annotations on
                    rule: self.type != 'TLSPassthrough' || !has(self.annotations) || has(self.gateway)
                  - message: bootstrapNodePort is only for NodePort
                    rule: self.type == 'NodePort' || !has(self.bootstrapNodePort)
                  - message: externalTrafficPolicy and ipFamilyPolicy are only for NodePort and LoadBalancer
                    rule: >-
                      self.type in ['NodePort', 'LoadBalancer'] || !(has(self.externalTrafficPolicy)
                      || has(self.ipFamilyPolicy))
                maxItems: 8
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: names must differ
                  rule: self.all(a, self.exists_one(b, b.name == a.name))
                - message: ports must differ
                  rule: self.all(a, self.exists_one(b, b.port == a.port))
              metadataVersion:
                description: |-
                  Kafka's metadata.version, such as "4.3". It rises only when this does, and never falls: leave it until a new
                  image has proved itself. A new cluster defaults to the newest.
                maxLength: 16
                nullable: true
                pattern: ^[0-9]+\.[0-9]+(-IV[0-9]+)?$
                type: string
              networkPolicy:
                default:
                  enabled: true
                  metricsNamespaces:
                  - monitoring
                description: Which pods may reach the nodes.
                properties:
                  enabled:
                    default: true
                    description: >-
                      Whether the operator makes a NetworkPolicy, which keeps the ports between nodes
                      to the nodes and the operator.
                    type: boolean
                  metricsNamespaces:
                    default:
                    - monitoring
                    description: >-
                      The namespaces, beside the cluster's own, whose pods may read the nodes'
                      metrics.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 32
                    type: array
                type: object
              paused:
                default: false
                description: >-
                  The operator keeps reporting and renewing the nodes' certificates, and changes
                  nothing else.
                type: boolean
              rack:
                default:
                  topologyKey: topology.kubernetes.io/zone
                description: Where each broker's rack comes from.
                properties:
                  topologyKey:
                    default: topology.kubernetes.io/zone
                    description: The label of a broker's host that names its rack. Empty for no racks.
                    maxLength: 317
                    type: string
                type: object
              rebalance:
                default:
                  imbalancePercent: 10
                  mode: Auto
                  throttlePerSecond: 50Mi
                description: When and how fast the operator moves replicas.
                properties:
                  imbalancePercent:
                    default: 10
                    description: >-
                      How far a broker may be from the mean before replicas move. They then move
                      until it is half as far.
                    format: int32
                    maximum: 100.0
                    minimum: 2.0
                    type: integer
                  mode:
                    default: Auto
                    description: |-
                      Auto evens the brokers out whenever they drift apart, OnScale only when brokers come or go. Plan shows in the
                      status what Auto would move. With Plan and Disabled, a broker that has replicas cannot be removed.
                    enum:
                    - Auto
                    - OnScale
                    - Plan
                    - Disabled
                    type: string
                  throttlePerSecond:
                    default: 50Mi
                    description: >-
                      The bytes that each broker may send, and receive, in a second for replicas that
                      move.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                type: object
              restartToken:
                description: Any change of this text restarts every node, one at a time.
                maxLength: 253
                nullable: true
                type: string
              tenants:
                description: The other namespaces whose KafkaTopics and KafkaUsers may refer to this cluster.
                items:
                  properties:
                    limits:
                      description: What its KafkaTopics and KafkaUsers may ask for. One that asks for more stalls.
                      nullable: true
                      properties:
                        partitions:
                          description: The partitions of all topics with its prefix together.
                          format: int32
                          maximum: 10000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        quotas:
                          default: {}
                          description: The highest quotas of each KafkaUser, and the defaults of one that sets none.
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
                        retention:
                          description: The highest retention.ms, such as 168h. Each KafkaTopic must then set it.
                          maxLength: 7
                          nullable: true
                          pattern: ^[0-9]{1,6}[smh]$
                          type: string
                        retentionBytes:
                          description: >-
                            The highest retention.bytes, which is per partition. Each KafkaTopic must then
                            set it.
                          maxLength: 32
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                          x-kubernetes-int-or-string: true
                      type: object
                    namespace:
                      description: The namespace's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    prefix:
                      description: >-
                        What its topics, groups and transactional ids must start with. Defaults to the
                        namespace's name and a dot.
                      maxLength: 100
                      nullable: true
                      pattern: ^[a-zA-Z0-9][a-zA-Z0-9._-]*$
                      type: string
                  required:
                  - namespace
                  type: object
                maxItems: 500
                type: array
              tls:
                default:
                  caLifetime: 87600h
                  caOverlap: 720h
                  certificateLifetime: 8760h
                description: The certificate authorities, and how long certificates last.
                properties:
                  caLifetime:
                    default: 87600h
                    description: Of an authority that the operator makes. It is replaced when a third is left.
                    maxLength: 7
                    pattern: ^[0-9]{1,6}[smh]$
                    type: string
                  caOverlap:
                    default: 720h
                    description: How long users' certificates from a replaced authority are still accepted.
                    maxLength: 7
                    pattern: ^[0-9]{1,6}[smh]$
                    type: string
                  caSecret:
                    description: |-
                      A Secret with the tls.crt and tls.key of an authority of yours, and its root as ca.crt if it is an intermediate.
                      It signs what clients see and show, and opens no port between nodes. Defaults to one that the operator makes.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  certificateLifetime:
                    default: 8760h
                    description: Of the certificates of nodes and users. Each is renewed when a third is left.
                    maxLength: 7
                    pattern: ^[0-9]{1,6}[smh]$
                    type: string
                  replaceToken:
                    description: >-
                      Any change of this text replaces the authorities that the operator made, and
                      their keys, also if they are lost.
                    maxLength: 253
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: a lifetime must be at least 20s
                  rule: "[self.certificateLifetime, self.caLifetime].all(it, duration(it) >= duration('20s'))"
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              brokers:
                description: Brokers that serve clients, against those declared.
                nullable: true
                properties:
                  desired:
                    format: int32
                    type: integer
                  ready:
                    format: int32
                    type: integer
                required:
                - desired
                - ready
                type: object
              certificatesExpireAt:
                description: >-
                  When the first of the nodes' certificates and their authorities expires, unless
                  it is renewed.
                format: date-time
                nullable: true
                type: string
              clusterId:
                description: Kafka's cluster id.
                nullable: true
                type: string
              conditions:
                description: |-
                  Ready, Reconciling, Stalled, Available, Degraded, Balanced, CertificatesValid, FailureDomainShared and
                  DrainUnsafe; SettingsIgnored when a setting has no effect.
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
              durability:
                description: The defaults for topics.
                nullable: true
                properties:
                  minInSyncReplicas:
                    format: int32
                    type: integer
                  replicationFactor:
                    format: int32
                    type: integer
                required:
                - minInSyncReplicas
                - replicationFactor
                type: object
              listeners:
                description: The address for clients, by listener.
                items:
                  properties:
                    bootstrapServers:
                      type: string
                    name:
                      type: string
                  required:
                  - bootstrapServers
                  - name
                  type: object
                type: array
              metadataVersion:
                description: The metadata.version in force.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              operatorNamespace:
                description: The namespace of the operator, whose Lease shows whether this status is current.
                nullable: true
                type: string
              partitions:
                description: The health of all partitions; absent while no broker answers.
                nullable: true
                properties:
                  moving:
                    format: int32
                    type: integer
                  offline:
                    format: int32
                    type: integer
                  total:
                    format: int32
                    type: integer
                  underReplicated:
                    format: int32
                    type: integer
                required:
                - moving
                - offline
                - total
                - underReplicated
                type: object
              quorum:
                description: The controllers' quorum; absent while it has no leader.
                nullable: true
                properties:
                  leader:
                    format: int32
                    type: integer
                  voters:
                    items:
                      format: int32
                      type: integer
                    type: array
                required:
                - leader
                - voters
                type: object
              rebalance:
                description: >-
                  The moves that were left when the last batch began, or that rebalance.mode
                  holds back.
                nullable: true
                properties:
                  mebibytes:
                    description: What there is to copy.
                    format: int64
                    type: integer
                  moves:
                    description: The first moves.
                    items:
                      type: string
                    type: array
                  partitions:
                    description: Partitions that get other replicas or another preferred leader.
                    format: int32
                    type: integer
                required:
                - mebibytes
                - moves
                - partitions
                type: object
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: KafkaCluster
        type: object
        x-kubernetes-validations:
        - message: the name must start with a letter and have at most 40 of a-z, 0-9 and '-'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
