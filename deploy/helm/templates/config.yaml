{{- include "ringsync.check" . }}
{{- $spark := dict "spark" (include "ringsync.sparkSettings" . | fromYaml) -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ringsync.metadata" (list . "config") | nindent 2 }}
data:
  ringsync.yaml: |
    {{- mergeOverwrite $spark .Values.config | toYaml | nindent 4 }}
  dagster.yaml: |
    {{- mergeOverwrite (include "ringsync.dagsterSettings" . | fromYaml) .Values.dagster | toYaml | nindent 4 }}
  workspace.yaml: |
    load_from:
      - grpc_server:
          host: {{ include "ringsync.name" . }}-code
          port: 4000
          location_name: ringsync
  executor.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      labels: {{- include "ringsync.selector" (list . "executor") | nindent 8 }}
    spec: {{- include "ringsync.pod" (list . "executor" dict) | nindent 6 }}
