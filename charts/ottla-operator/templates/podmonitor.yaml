{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ottla-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "ottla-operator.labels" . | fromYaml) .Values.monitoring.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "ottla-operator.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A series about a cluster names the cluster's namespace, not the operator's.
      honorLabels: true
{{- end }}
