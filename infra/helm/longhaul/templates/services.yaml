apiVersion: v1
kind: Service
metadata: {{- include "longhaul.metadata" (list . "gateway") | nindent 2 }}
  annotations: {{- toYaml .Values.gateway.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "longhaul.selector" (list . "gateway") | nindent 4 }}
  ports: [{name: http, port: 8060, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {{- include "longhaul.metadata" (list . "payloads") | nindent 2 }}
spec:
  selector: {{- include "longhaul.selector" (list . "payloads") | nindent 4 }}
  ports: [{name: http, port: 8070, targetPort: http}]
---
# Where KEDA reads each pool's demand.
apiVersion: v1
kind: Service
metadata: {{- include "longhaul.metadata" (list . "journal") | nindent 2 }}
spec:
  selector: {{- include "longhaul.selector" (list . "journal") | nindent 4 }}
  ports: [{name: health, port: 8081, targetPort: health}]
{{- with .Values.gateway.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "longhaul.metadata" (list $ "gateway") | nindent 2 }}
  annotations: {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- if .tlsSecret }}
  tls: [{hosts: [{{ .host | quote }}], secretName: {{ .tlsSecret | quote }}}]
  {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "longhaul.name" $ }}-gateway, port: {name: http}}
{{- end }}
{{- end }}
