{{/* Short enough for the longest suffix, and for a StatefulSet's revision label. */}}
{{- define "ringsync.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "ringsync.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Templates that differ by component take (list $ "component"). */}}
{{- define "ringsync.selector" -}}
app.kubernetes.io/name: ringsync
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ringsync.metadata" -}}
name: {{ include "ringsync.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "ringsync.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "ringsync.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
fsGroup: {{ . }}
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "ringsync.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "ringsync.pullSecrets" -}}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- toJson $secrets }}
{{- end }}

{{/* The spec of a pod from our image: (list $ "component" container).
     Only the pods that run the pipeline get its configuration's secrets. */}}
{{- define "ringsync.pod" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $name := include "ringsync.name" $ }}
{{- $account := get (dict "webserver" "dagster" "daemon" "dagster" "run" "run") $component | default "worker" }}
{{- $runsPipeline := ne $account "dagster" }}
{{- $keepsEventLog := and (eq $component "run") $.Values.spark.eventLogClaim -}}
serviceAccountName: {{ $name }}-{{ $account }}
automountServiceAccountToken: {{ ne $account "worker" }}
enableServiceLinks: false
imagePullSecrets: {{ include "ringsync.pullSecrets" $ }}
nodeSelector: {{ toJson $.Values.nodeSelector }}
tolerations: {{ toJson $.Values.tolerations }}
securityContext: {{- include "ringsync.podSecurity" 10001 | nindent 2 }}
containers:
  - name: {{ $component }}
    image: {{ include "ringsync.image" $ | quote }}
    imagePullPolicy: {{ $.Values.image.pullPolicy }}
    securityContext: {{- include "ringsync.containerSecurity" $ | nindent 6 }}
    {{- with last . }}{{ toYaml . | nindent 4 }}{{ end }}
    env:
      - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      - {name: RINGSYNC_CONFIG, value: /etc/ringsync/ringsync.yaml}
      {{- if ne $component "executor" }}
      - {name: DAGSTER_HOME, value: /var/lib/dagster}
      - name: DAGSTER_PG_PASSWORD
        valueFrom: {secretKeyRef: {{ toJson $.Values.postgresql.passwordSecret }}}
      {{- end }}
      {{- if $runsPipeline }}
      {{- range $variable, $value := $.Values.env }}
      - {{ toJson (dict "name" $variable "value" $value) }}
      {{- end }}
      {{- end }}
    {{- if and $runsPipeline $.Values.secrets.env }}
    envFrom:
      {{- range $.Values.secrets.env }}
      - secretRef: {name: {{ quote . }}}
      {{- end }}
    {{- end }}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: config, mountPath: /etc/ringsync, readOnly: true}
      - {name: dagster-home, mountPath: /var/lib/dagster}
      - {name: config, mountPath: /var/lib/dagster/dagster.yaml, subPath: dagster.yaml}
      {{- if $keepsEventLog }}
      - {name: spark-events, mountPath: /var/log/spark}
      {{- end }}
      {{- if $runsPipeline }}
      {{- range $number, $secret := $.Values.secrets.files }}
      - {name: secret-{{ $number }}, mountPath: {{ print "/var/run/ringsync/" $secret | quote }}, readOnly: true}
      {{- end }}
      {{- range $.Values.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
      {{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: dagster-home, emptyDir: {}}
  - {name: config, configMap: {name: {{ $name }}-config}}
  {{- if $keepsEventLog }}
  - {name: spark-events, persistentVolumeClaim: {claimName: {{ quote $.Values.spark.eventLogClaim }}}}
  {{- end }}
  {{- if $runsPipeline }}
  {{- range $number, $secret := $.Values.secrets.files }}
  - {name: secret-{{ $number }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
  {{- end }}
  {{- range $.Values.volumes }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* The selector and pod template of a Deployment: (list $ "component" container). */}}
{{- define "ringsync.deployed" -}}
{{- $ := first . }}
{{- $labels := include "ringsync.selector" (slice . 0 2) -}}
selector:
  matchLabels: {{- $labels | nindent 4 }}
template:
  metadata:
    labels: {{- $labels | nindent 6 }}
    annotations:
      checksum/config: {{ include (print $.Template.BasePath "/config.yaml") $ | sha256sum }}
  spec: {{- include "ringsync.pod" . | nindent 4 }}
{{- end }}

{{/* (list $ "component" port) */}}
{{- define "ringsync.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "ringsync.metadata" (slice . 0 2) | nindent 2 }}
spec:
  selector: {{- include "ringsync.selector" (slice . 0 2) | nindent 4 }}
  ports: [{port: {{ last . }}}]
{{- end }}
