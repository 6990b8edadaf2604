{{- define "ringsync.daemon" -}}
args: [dagster-daemon, run, --workspace=/etc/ringsync/workspace.yaml]
livenessProbe:
  exec: {command: [dagster-daemon, liveness-check]}
  initialDelaySeconds: 120
  periodSeconds: 120
  timeoutSeconds: 60
resources: {{ toJson .Values.daemon.resources }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ringsync.metadata" (list . "daemon") | nindent 2 }}
spec:
  # Dagster allows one daemon, also during an upgrade.
  replicas: 1
  strategy: {type: Recreate}
  {{- include "ringsync.deployed" (list . "daemon" (include "ringsync.daemon" . | fromYaml)) | nindent 2 }}
