{{- include "kafka-cluster.validateNames" . }}
{{- $spec := dict }}
{{- range $field, $value := omit .Values "global" "monitoring" "pools" }}
{{- if $value }}{{ $_ := set $spec $field $value }}{{ end }}
{{- end }}
{{- with .Values.restartToken }}{{ $_ := set $spec "restartToken" (toString .) }}{{ end }}
{{- with .Values.config }}{{ $_ := set $spec "config" (include "kafka-cluster.config" . | fromJson) }}{{ end -}}
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec: {{ toJson $spec }}
