{{/* Kafka settings as strings. Numbers go through JSON, since Helm would print 604800000 as 6.048e+08. */}}
{{- define "kafka-cluster.config" -}}
{{- $config := dict }}
{{- range $key, $value := . }}
{{- $_ := set $config $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- toJson $config }}
{{- end }}

{{/* Fails on a name that the CRDs would refuse, since Helm would by then have created the other resources. */}}
{{- define "kafka-cluster.validateNames" -}}
{{- $releaseLengthMax := 40 }}
{{- range $key, $pool := .Values.pools }}
{{- if $pool }}
{{- if not (regexMatch "^[-a-z0-9]{0,37}[a-z0-9]$" $key) }}
{{- fail (printf "the key %q in pools must have at most 38 of a-z, 0-9 and '-', and not end in '-'" $key) }}
{{- end }}
{{- $releaseLengthMax = min $releaseLengthMax (sub 39 (len $key)) }}
{{- end }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
{{- fail (printf "the release name %q must start with a letter and have only a-z, 0-9 and '-'" .Release.Name) }}
{{- end }}
{{- if gt (len .Release.Name) (int $releaseLengthMax) }}
{{- fail (printf "the release name %q has %d characters, and may have at most %d characters: each NodePool is named RELEASE-KEY, in at most 40" .Release.Name (len .Release.Name) $releaseLengthMax) }}
{{- end }}
{{- end }}
