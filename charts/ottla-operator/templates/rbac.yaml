{{- /* Names outside a namespace carry the release's, so that operators for different namespaces can coexist. */}}
{{- $name := printf "ottla-operator-%s" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ottla-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla-operator.labels" . | nindent 4 }}
{{- range .Values.watchNamespaces | uniq | default (list "") }}
{{ include "ottla-operator.grant" (dict "chart" $ "name" $name "namespace" . "rules" "ottla-operator.clusterRules") }}
{{- end }}
{{ include "ottla-operator.grant" (dict "chart" . "name" "ottla-operator-lease" "namespace" .Release.Namespace "rules" "ottla-operator.leaseRules") }}
{{- if .Values.readNodes }}
{{ include "ottla-operator.grant" (dict "chart" . "name" (print $name "-nodes") "namespace" "" "rules" "ottla-operator.nodeRules") }}
{{- end }}
