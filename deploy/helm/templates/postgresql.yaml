{{- with .Values.postgresql }}
{{- if not .host }}
{{- $component := list $ "postgresql" }}
{{- $isReady := dict "command" (list "pg_isready" "--host=127.0.0.1" "--username" .user "--dbname" .database) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "ringsync.metadata" $component | nindent 2 }}
spec:
  serviceName: {{ include "ringsync.name" $ }}-postgresql
  selector:
    matchLabels: {{- include "ringsync.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ringsync.selector" $component | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ include "ringsync.pullSecrets" $ }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      securityContext: {{- include "ringsync.podSecurity" 999 | nindent 8 }}
      containers:
        - name: postgresql
          image: {{ quote .image }}
          securityContext: {{- include "ringsync.containerSecurity" $ | nindent 12 }}
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: PGPORT, value: {{ quote .port }}}
            - {name: POSTGRES_DB, value: {{ quote .database }}}
            - {name: POSTGRES_USER, value: {{ quote .user }}}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {{ toJson .passwordSecret }}}
          ports: [{containerPort: {{ .port }}}]
          startupProbe: {exec: {{ toJson $isReady }}, timeoutSeconds: 5, failureThreshold: 60}
          readinessProbe: {exec: {{ toJson $isReady }}, timeoutSeconds: 5}
          livenessProbe: {exec: {{ toJson $isReady }}, timeoutSeconds: 5, periodSeconds: 30}
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .storage }}}}
---
{{ include "ringsync.service" (append $component .port) }}
{{- end }}
{{- end }}
