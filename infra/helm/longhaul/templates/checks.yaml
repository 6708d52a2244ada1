{{- /* Refuses what values.schema.json cannot tell, or cannot tell in plain words. */ -}}
{{- if eq (empty .Values.storage.url) (empty .Values.storage.existingClaim) }}
{{- fail "Set exactly one of storage.url (an object store) and storage.existingClaim (a ReadWriteMany volume): checkpoints must outlive a pod." }}
{{- end }}
{{- if and .Values.gateway.ingress.enabled (not .Values.gateway.ingress.host) }}
{{- fail "gateway.ingress.host is needed for an ingress." }}
{{- end }}
{{- $owned := dict
  "natsurl" "secrets.natsUrl" "postgresurl" "secrets.postgresUrl" "secretkeys" "secrets.secretKeys"
  "pools" "pools" "pool" "pools" "slots" "pools.NAME.slots" "drainseconds" "pools.NAME.drainSeconds"
  "workdir" "pools.NAME.workspace" "payloadstore" "storage.url" "payloadsurl" "gateway.url"
  "streamreplicas" "nats.streamReplicas" }}
{{- range $key, $_ := .Values.settings }}
{{- with get $owned (regexReplaceAll "[-_]" (lower $key) "") }}
{{- fail (printf "settings.%s is the chart's to set. Use %s." $key .) }}
{{- end }}
{{- end }}
{{- if dig "gateway" "url" "" .Values.settings }}
{{- fail "settings.gateway.url is the chart's to set. Use gateway.url." }}
{{- end }}
{{- range $it := include "longhaul.components" . | fromJson }}
{{- if not $it.image.repository }}
{{- fail (printf "%s.repository must name an image built from infra/Dockerfile." (ternary "image" "workerImage" (empty $it.pool))) }}
{{- end }}
{{- if $it.pool }}
{{- if and (eq $it.workspace.type "claim") (not $it.workspace.existingClaim) }}
{{- fail (printf "pools.%s.workspace.existingClaim is needed for the type claim." $it.pool) }}
{{- end }}
{{- if gt (int $it.autoscaling.minReplicas) (int $it.autoscaling.maxReplicas) }}
{{- fail (printf "pools.%s.autoscaling.minReplicas is over maxReplicas." $it.pool) }}
{{- end }}
{{- if and $it.settings.dedicated (or $it.replicas $it.autoscaling.enabled) }}
{{- fail (printf "pools.%s.settings.dedicated needs a worker for each sandbox. Set replicas to 0, and start them yourself." $it.pool) }}
{{- end }}
{{- if and (eq $it.sandbox "kubernetes") (has ($it.sandboxOptions.namespace | default "") (list "" $.Release.Namespace)) }}
{{- fail (printf "pools.%s.sandboxOptions.namespace must name a namespace other than the release's: whoever may create pods in one can read its Secrets." $it.pool) }}
{{- end }}
{{- end }}
{{- end }}
