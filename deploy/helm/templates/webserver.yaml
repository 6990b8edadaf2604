{{- define "ringsync.webserver" -}}
args:
  - dagster-webserver
  - --host=0.0.0.0
  - --port=3000
  - --workspace=/etc/ringsync/workspace.yaml
  {{- if .Values.webserver.readOnly }}
  - --read-only
  {{- end }}
ports: [{containerPort: 3000}]
startupProbe: {httpGet: {path: /server_info, port: 3000}, timeoutSeconds: 10, failureThreshold: 30}
readinessProbe: {httpGet: {path: /server_info, port: 3000}, timeoutSeconds: 10}
livenessProbe: {httpGet: {path: /server_info, port: 3000}, timeoutSeconds: 10, periodSeconds: 30}
resources: {{ toJson .Values.webserver.resources }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ringsync.metadata" (list . "webserver") | nindent 2 }}
spec:
  replicas: {{ .Values.webserver.replicas }}
  {{- include "ringsync.deployed" (list . "webserver" (include "ringsync.webserver" . | fromYaml)) | nindent 2 }}
---
{{ include "ringsync.service" (list . "webserver" 3000) }}
