{{- range $name, $pool := .Values.pools }}
{{- if $pool }}
---
apiVersion: ottla.dev/v1alpha1
kind: NodePool
metadata:
  name: "{{ $.Release.Name }}-{{ $name }}"
  namespace: {{ $.Release.Namespace | quote }}
spec:
  cluster: {{ $.Release.Name | quote }}
  {{- omit $pool "cluster" "config" | toYaml | nindent 2 }}
  {{- with $pool.config }}
  config: {{ include "kafka-cluster.config" . }}
  {{- end }}
{{- end }}
{{- end }}
