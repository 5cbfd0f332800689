{{- if .Values.crds.install }}
# Generated from operator/api by `make crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodepools.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: NodePool
    plural: nodepools
    shortNames:
    - onp
    singular: nodepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.roles
      name: Roles
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A group of like nodes in a KafkaCluster.
        properties:
          spec:
            description: >-
              Nodes with the same roles, storage and resources. They run as one StatefulSet
              of the pool's name.
            properties:
              cluster:
                description: The KafkaCluster, in the same namespace.
                maxLength: 40
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a pool cannot move to another cluster
                  rule: self == oldSelf
              config:
                additionalProperties:
                  maxItems: 0
                  maxProperties: 0
                  minItems: 1
                  minProperties: 1
                  x-kubernetes-preserve-unknown-fields: true
                description: Kafka settings for this pool's nodes. They win over the cluster's.
                type: object
              pod:
                default: {}
                description: Where and how the pods run.
                properties:
                  affinity:
                    description: >-
                      As a pod's affinity. A podAntiAffinity replaces the rules that spread nodes
                      over hosts and zones.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  maximum: 2147483647.0
                                  minimum: -2147483648.0
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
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
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  maximum: 2147483647.0
                                  minimum: -2147483648.0
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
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
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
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
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  maximum: 2147483647.0
                                  minimum: -2147483648.0
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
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
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: As a pod's annotations.
                    type: object
                  imagePullSecrets:
                    description: As a pod's imagePullSecrets.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: The operator's own labels win over these.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As a pod's nodeSelector.
                    type: object
                  priorityClassName:
                    description: As a pod's priorityClassName.
                    nullable: true
                    type: string
                  securityContext:
                    description: >-
                      Replaces the default user, group and fsGroup of 65532. An empty one leaves the
                      ids to the platform.
                    nullable: true
                    properties:
                      appArmorProfile:
                        description: >-
                          appArmorProfile is the AppArmor options to use by the containers in this pod.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: >-
                              localhostProfile indicates a profile loaded on the node that should be used.
                              The profile must be preconfigured on the node to work. Must match the loaded name
                              of the profile. Must be set if and only if type is "Localhost".
                            type: string
                          type:
                            description: |-
                              type indicates which kind of AppArmor profile will be applied. Valid options are:
                                Localhost - a profile pre-loaded on the node.
                                RuntimeDefault - the container runtime's default profile.
                                Unconfined - no AppArmor enforcement.
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        description: |-
                          A special supplemental group that applies to all containers in a pod. Some volume types allow the Kubelet to change the ownership of that volume to be owned by the pod:

                          1. The owning GID will be the FSGroup 2. The setgid bit is set (new files created in the volume will be owned by FSGroup) 3. The permission bits are OR'd with rw-rw----

                          If unset, the Kubelet will not modify the ownership and permissions of any volume. Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        description: "fsGroupChangePolicy defines behavior of changing ownership and permission of the volume before being exposed inside Pod. This field will only apply to volume types which support fsGroup based ownership(and permissions). It will have no effect on ephemeral volume types such as: secret, configmaps and emptydir. Valid values are \"OnRootMismatch\" and \"Always\". If not specified, \"Always\" is used. Note that this field cannot be set when spec.os.name is windows."
                        type: string
                      runAsGroup:
                        description: >-
                          The GID to run the entrypoint of the container process. Uses runtime default if
                          unset. May also be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence for
                          that container. Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      runAsNonRoot:
                        description: >-
                          Indicates that the container must run as a non-root user. If true, the Kubelet
                          will validate the image at runtime to ensure that it does not run as UID 0 (root)
                          and fail to start the container if it does. If unset or false, no such
                          validation will be performed. May also be set in SecurityContext.  If set in both
                          SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                          precedence.
                        type: boolean
                      runAsUser:
                        description: >-
                          The UID to run the entrypoint of the container process. Defaults to user
                          specified in image metadata if unspecified. May also be set in SecurityContext.  If set
                          in both SecurityContext and PodSecurityContext, the value specified in
                          SecurityContext takes precedence for that container. Note that this field cannot be set
                          when spec.os.name is windows.
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        description: |-
                          seLinuxChangePolicy defines how the container's SELinux label is applied to all volumes used by the Pod. It has no effect on nodes that do not support SELinux or to volumes does not support SELinux. Valid values are "MountOption" and "Recursive".

                          "Recursive" means relabeling of all files on all Pod volumes by the container runtime. This may be slow for large volumes, but allows mixing privileged and unprivileged Pods sharing the same volume on the same node.

                          "MountOption" mounts all eligible Pod volumes with `-o context` mount option. This requires all Pods that share the same volume to use the same SELinux label. It is not possible to share the same volume among privileged and unprivileged Pods. Eligible volumes are in-tree FibreChannel and iSCSI volumes, and all CSI volumes whose CSI driver announces SELinux support by setting spec.seLinuxMount: true in their CSIDriver instance. Other volumes are always re-labelled recursively. "MountOption" value is allowed only when SELinuxMount feature gate is enabled.

                          If not specified and SELinuxMount feature gate is enabled, "MountOption" is used. If not specified and SELinuxMount feature gate is disabled, "MountOption" is used for ReadWriteOncePod volumes and "Recursive" for all other volumes.

                          This field affects only Pods that have SELinux label set, either in PodSecurityContext or in SecurityContext of all containers.

                          All Pods that use the same volume should use the same seLinuxChangePolicy, otherwise some pods can get stuck in ContainerCreating state. Note that this field cannot be set when spec.os.name is windows.
                        type: string
                      seLinuxOptions:
                        description: >-
                          The SELinux context to be applied to all containers. If unspecified, the
                          container runtime will allocate a random SELinux context for each container.  May also
                          be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence for that container.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          level:
                            description: Level is SELinux level label that applies to the container.
                            type: string
                          role:
                            description: Role is a SELinux role label that applies to the container.
                            type: string
                          type:
                            description: Type is a SELinux type label that applies to the container.
                            type: string
                          user:
                            description: User is a SELinux user label that applies to the container.
                            type: string
                        type: object
                      seccompProfile:
                        description: >-
                          The seccomp options to use by the containers in this pod. Note that this field
                          cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: >-
                              localhostProfile indicates a profile defined in a file on the node should be
                              used. The profile must be preconfigured on the node to work. Must be a descending
                              path, relative to the kubelet's configured seccomp profile location. Must be set
                              if type is "Localhost". Must NOT be set for any other type.
                            type: string
                          type:
                            description: |-
                              type indicates which kind of seccomp profile will be applied. Valid options are:

                              Localhost - a profile defined in a file on the node should be used. RuntimeDefault - the container runtime default profile should be used. Unconfined - no profile should be applied.
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        description: >-
                          A list of groups applied to the first process run in each container, in
                          addition to the container's primary GID and fsGroup (if specified).  If the
                          SupplementalGroupsPolicy feature is enabled, the supplementalGroupsPolicy field determines
                          whether these are in addition to or instead of any group memberships defined in the
                          container image. If unspecified, no additional groups are added, though group
                          memberships defined in the container image may still be used, depending on the
                          supplementalGroupsPolicy field. Note that this field cannot be set when spec.os.name
                          is windows.
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        description: >-
                          Defines how supplemental groups of the first container processes are
                          calculated. Valid values are "Merge" and "Strict". If not specified, "Merge" is used.
                          (Alpha) Using the field requires the SupplementalGroupsPolicy feature gate to be
                          enabled and the container runtime must implement support for this feature. Note that
                          this field cannot be set when spec.os.name is windows.
                        type: string
                      sysctls:
                        description: >-
                          Sysctls hold a list of namespaced sysctls used for the pod. Pods with
                          unsupported sysctls (by the container runtime) might fail to launch. Note that this field
                          cannot be set when spec.os.name is windows.
                        items:
                          description: Sysctl defines a kernel parameter to be set
                          properties:
                            name:
                              description: Name of a property to set
                              type: string
                            value:
                              description: Value of a property to set
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        description: >-
                          The Windows specific settings applied to all containers. If unspecified, the
                          options within a container's SecurityContext will be used. If set in both
                          SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                          precedence. Note that this field cannot be set when spec.os.name is linux.
                        properties:
                          gmsaCredentialSpec:
                            description: >-
                              GMSACredentialSpec is where the GMSA admission webhook
                              (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the GMSA credential spec named
                              by the GMSACredentialSpecName field.
                            type: string
                          gmsaCredentialSpecName:
                            description: GMSACredentialSpecName is the name of the GMSA credential spec to use.
                            type: string
                          hostProcess:
                            description: >-
                              HostProcess determines if a container should be run as a 'Host Process'
                              container. All of a Pod's containers must have the same effective HostProcess value (it
                              is not allowed to have a mix of HostProcess containers and non-HostProcess
                              containers). In addition, if HostProcess is true then HostNetwork must also be set to
                              true.
                            type: boolean
                          runAsUserName:
                            description: >-
                              The UserName in Windows to run the entrypoint of the container process.
                              Defaults to the user specified in image metadata if unspecified. May also be set in
                              PodSecurityContext. If set in both SecurityContext and PodSecurityContext, the value
                              specified in SecurityContext takes precedence.
                            type: string
                        type: object
                    type: object
                  tolerations:
                    description: As a pod's tolerations.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              replicas:
                default: 3
                description: >-
                  The number of nodes. When it falls, the nodes with the highest ids hand over
                  their replicas and votes, and go.
                format: int32
                maximum: 200.0
                minimum: 0.0
                type: integer
              resources:
                description: |-
                  Each node's CPU and memory. Defaults to a request of 250m. Unless memory is given, its request and limit are both
                  1Gi for a broker and 512Mi for a controller.
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    description: As a container's limits.
                    type: object
                  requests:
                    additionalProperties:
                      maxLength: 32
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    description: As a container's requests.
                    type: object
                type: object
              roles:
                description: broker, controller or both.
                items:
                  enum:
                  - broker
                  - controller
                  type: string
                maxItems: 2
                minItems: 1
                type: array
                x-kubernetes-list-type: set
                x-kubernetes-validations:
                - message: roles cannot be changed
                  rule: self == oldSelf
              storage:
                default: {}
                description: Each node's volume, which outlives the pool and the cluster.
                properties:
                  size:
                    description: |-
                      Required for brokers. Defaults to 10Gi for a pool of controllers alone. It can grow if the class allows,
                      and can fall only as far as the size that the volumes have.
                    maxLength: 32
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: Defaults to the default StorageClass.
                    maxLength: 253
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "a volume cannot change its class: add a pool and delete this one"
                  rule: >-
                    has(self.storageClassName) == has(oldSelf.storageClassName) &&
                    (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
            required:
            - cluster
            - roles
            type: object
            x-kubernetes-validations:
            - message: a pool of brokers needs storage.size
              rule: "!('broker' in self.roles) || (has(self.storage) && has(self.storage.size))"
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
              firstNodeId:
                description: The id of the pool's first node. A pod's name ends in its node's id.
                format: int32
                nullable: true
                type: integer
              nodes:
                description: Each node that has a pod.
                items:
                  properties:
                    id:
                      description: Kafka's node id.
                      format: int32
                      type: integer
                    leaders:
                      description: The partitions that a broker leads.
                      format: int32
                      nullable: true
                      type: integer
                    rack:
                      description: A broker's rack.
                      nullable: true
                      type: string
                    replicas:
                      description: The partitions that a broker holds.
                      format: int32
                      nullable: true
                      type: integer
                    state:
                      description: Serving, Fenced, Lagging, Starting, Stopping or Failed.
                      type: string
                  required:
                  - id
                  - state
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              readyReplicas:
                default: 0
                description: Pods that are ready.
                format: int32
                type: integer
              replicas:
                default: 0
                description: Pods that exist.
                format: int32
                type: integer
              selector:
                description: Selects the pool's pods.
                nullable: true
                type: string
              updatedReplicas:
                default: 0
                description: Pods that run the current image, resources and settings.
                format: int32
                type: integer
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: NodePool
        type: object
        x-kubernetes-validations:
        - message: the name must start with a letter and have at most 40 of a-z, 0-9 and '-'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- end }}
