{{/* The operator deletes no volume. */}}
{{- define "ottla-operator.clusterRules" -}}
- {apiGroups: [ottla.dev], resources: [kafkaclusters, nodepools], verbs: [get, list, watch]}
- {apiGroups: [ottla.dev], resources: [kafkatopics, kafkausers], verbs: [list, watch, patch]}
- {apiGroups: [ottla.dev], resources: [kafkaclusters/status, nodepools/status, kafkatopics/status, kafkausers/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, update, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, create, patch, delete]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, create, patch, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, create, patch, delete]}
- {apiGroups: [gateway.networking.k8s.io], resources: [tlsroutes], verbs: [get, list, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "ottla-operator.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ottla-operator], verbs: [get, update]}
{{- end }}

{{- define "ottla-operator.nodeRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}

{{/* A role and its binding, in a namespace or, if that is empty, in all. */}}
{{- define "ottla-operator.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "ottla-operator.labels" .chart | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- include .rules . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, name: ottla-operator, namespace: {{ quote .chart.Release.Namespace }}}
{{- end }}
