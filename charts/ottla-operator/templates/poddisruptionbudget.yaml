{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ottla-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ottla-operator.selector" . | nindent 6 }}
{{- end }}
