{{- range $it := include "longhaul.components" . | fromJson }}
{{- if dig "autoscaling" "enabled" false $it }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "longhaul.metadata" (list $ $it.name) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "longhaul.name" $ }}-{{ $it.name }}}
  minReplicaCount: {{ $it.autoscaling.minReplicas }}
  maxReplicaCount: {{ $it.autoscaling.maxReplicas }}
  pollingInterval: {{ $it.autoscaling.pollingSeconds }}
  cooldownPeriod: {{ $it.autoscaling.cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's own name for it would be too long for a label.
      name: {{ include "longhaul.name" $ }}-{{ $it.name }}
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $it.autoscaling.cooldownSeconds }}}
  triggers:
    # Queued plus attached: the queue alone is empty whenever there are just enough workers.
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "longhaul.host" (list $ "journal") }}:8081/pools/{{ $it.pool }}
        valueLocation: demand
        targetValue: {{ $it.slots | quote }}
{{- end }}
{{- end }}
