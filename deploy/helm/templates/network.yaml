{{- if .Values.networkPolicy.enabled }}
{{- $release := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/name" "ringsync" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "ringsync.metadata" (list . "internal") | nindent 2 }}
spec:
  podSelector: {matchLabels: {{ toJson $release }}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {{ toJson $release }}}}]
{{- with .Values.networkPolicy.webserverFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "ringsync.metadata" (list $ "webserver") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "ringsync.selector" (list $ "webserver") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 3000}]
{{- end }}
{{- end }}
