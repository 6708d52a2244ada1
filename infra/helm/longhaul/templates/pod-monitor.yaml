{{- if .Values.podMonitor.enabled }}
{{- $metadata := include "longhaul.metadata" (list . "") | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- merge $metadata (dict "labels" .Values.podMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "longhaul.selector" (list . "") | nindent 6 }}
  # The alert rules expect the job `longhaul`.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - {port: health, path: /metrics}
{{- end }}
