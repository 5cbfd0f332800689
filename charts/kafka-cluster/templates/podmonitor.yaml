{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.monitoring.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      ottla.dev/cluster: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_ottla_dev_cluster], targetLabel: kafka_cluster}
        - {sourceLabels: [__meta_kubernetes_pod_label_ottla_dev_pool], targetLabel: kafka_pool}
{{- end }}
