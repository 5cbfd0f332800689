{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $ours := printf "namespace=%q, kafka_cluster=%q" $.Release.Namespace $.Release.Name }}
{{- $spec := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $group := $spec.groups }}
{{- range $rule := $group.rules }}
{{- $_ := set $rule "expr" (replace "kafka_cluster!=\"\"" $ours $rule.expr) }}
{{- with $.Values.monitoring.alerts.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (replace "docs/runbook.md" . $rule.annotations.runbook_url) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson (.labels | default dict) }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "{{ $.Release.Name }}-dashboard"
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson (.labels | default dict) }}
data:
  ottla.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
