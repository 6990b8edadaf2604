{{- define "ringsync.code" -}}
args:
  - dagster
  - api
  - grpc
  - --host=0.0.0.0
  - --port=4000
  - {{ print "--module-name=" .Values.codeLocation.module | quote }}
ports: [{containerPort: 4000}]
startupProbe: {grpc: {port: 4000, service: DagsterApi}, timeoutSeconds: 10, failureThreshold: 30}
readinessProbe: {grpc: {port: 4000, service: DagsterApi}, timeoutSeconds: 10}
livenessProbe: {tcpSocket: {port: 4000}, timeoutSeconds: 10, periodSeconds: 30}
resources: {{ toJson .Values.codeLocation.resources }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ringsync.metadata" (list . "code") | nindent 2 }}
spec:
  replicas: 1
  {{- include "ringsync.deployed" (list . "code" (include "ringsync.code" . | fromYaml)) | nindent 2 }}
---
{{ include "ringsync.service" (list . "code" 4000) }}
