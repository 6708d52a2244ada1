apiVersion: v1
kind: ConfigMap
metadata: {{- include "longhaul.metadata" (list . "") | nindent 2 }}
data:
  longhaul.toml: | {{- include "longhaul.settings" . | trim | nindent 4 }}
