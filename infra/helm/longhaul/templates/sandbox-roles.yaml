{{- /* Lets the workers of a pool whose sandbox is `kubernetes` run pods in that pool's namespace. */ -}}
{{- range $it := include "longhaul.components" . | fromJson }}
{{- if eq ($it.sandbox | default "") "kubernetes" }}
{{- $metadata := set (include "longhaul.metadata" (list $ $it.name) | fromYaml) "namespace" $it.sandboxOptions.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $metadata.name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
