{{/* Names, labels and addresses. */}}

{{/* At most 23 characters, so that a pool's longest name still makes a label. */}}
{{- define "longhaul.name" -}}
{{- $name := ternary .Release.Name (printf "%s-longhaul" .Release.Name) (contains "longhaul" .Release.Name) -}}
{{- if gt (len $name) 23 -}}
{{- $name = printf "%s-%s" (trunc 16 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* These take (list $ component). */}}
{{- define "longhaul.selector" -}}
app.kubernetes.io/name: longhaul
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "longhaul.labels" -}}
{{- $ := first . -}}
{{ include "longhaul.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ $.Chart.Name }}-{{ $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "longhaul.metadata" -}}
name: {{ include "longhaul.name" (first .) }}{{ with last . }}-{{ . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "longhaul.labels" . | nindent 2 }}
{{- end -}}

{{- define "longhaul.host" -}}
{{ include "longhaul.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{- define "longhaul.gatewayUrl" -}}
{{- $ingress := .Values.gateway.ingress -}}
{{- if .Values.gateway.url -}}
{{ .Values.gateway.url }}
{{- else if $ingress.enabled -}}
{{ ternary "http" "https" (empty $ingress.tlsSecret) }}://{{ $ingress.host }}
{{- else -}}
http://{{ include "longhaul.host" (list . "gateway") }}:8060
{{- end -}}
{{- end -}}
