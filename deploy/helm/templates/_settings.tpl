{{/* Refuses a configuration that would lose data with a pod, or put a secret in the ConfigMap. */}}
{{- define "ringsync.check" -}}
{{- $config := .Values.config }}
{{- range list "source" "warehouse" "staging" "tables" }}
{{- if not (get $config .) }}
{{- fail (printf "Set config.%s. `config` is ringsync.yaml; examples/aws.yaml shows one." .) }}
{{- end }}
{{- end }}
{{- if regexMatch `://[^/"@:]*:[^/"@$][^/"@]*@` (toJson $config) }}
{{- fail "config holds credentials in a URI. Write them as ${VARIABLE}, and name their Secret under secrets.env." }}
{{- end }}
{{- $paths := dict "staging" $config.staging "warehouse.duckdb" ($config.warehouse).duckdb }}
{{- if hasKey ($config.warehouse | default dict) "iceberg" }}
{{- $lake := $config.warehouse.iceberg | default dict }}
{{- $isEmbedded := and (not $lake.uri) (or (eq (lower ($lake.type | default "")) "sql") (not (or $lake.type $lake.catalog))) }}
{{- $uri := $isEmbedded | ternary "sqlite:///catalog.db" ($lake.uri | default "") }}
{{- if hasPrefix "sqlite:" $uri }}
{{- $_ := set $paths "warehouse.iceberg.uri" (trimPrefix "sqlite:///" $uri) }}
{{- end }}
{{- if or (regexMatch "^(sqlite|postgres)" $uri) (hasPrefix "file:" ($lake.warehouse | default "")) }}
{{- $_ := set $paths "warehouse.iceberg.warehouse" ($lake.warehouse | default "lake") }}
{{- end }}
{{- end }}
{{- range $setting, $path := $paths }}
{{- if and $path (or (not (contains "://" $path)) (hasPrefix "file:" $path)) }}
{{- $isMounted := false }}
{{- range $.Values.volumeMounts }}
{{- $isMounted = or $isMounted (hasPrefix (print (clean .mountPath) "/") (print (trimPrefix "file://" $path) "/")) }}
{{- end }}
{{- if not $isMounted }}
{{- fail (printf "config.%s is %s, which would vanish with its pod. Put it on a shared volume (volumes, volumeMounts), or use object storage with Snowflake or an Iceberg catalog." $setting $path) }}
{{- end }}
{{- end }}
{{- end }}
{{- range regexFindAll `"(password|ca_password|token|private_key_passphrase|hash_key|webhook|credential|[\w.]*(secret|secret-access-key|session-token|sas-token|account-key|connection-string|\.token))":("([^"\\]|\\.)*"|[0-9]+)` (toJson $config) -1 }}
{{- if not (regexMatch `:"\$\{\w+\}"$` .) }}
{{- fail (printf "config holds a literal %s. Write it as ${VARIABLE}, and name its Secret under secrets.env." (first (splitList ":" .))) }}
{{- end }}
{{- end }}
{{- range $place, $settings := dict "config.spark" $config.spark "env" .Values.env "shipper.env" .Values.shipper.env }}
{{- range $key, $value := $settings }}
{{- $isSecret := regexMatch `(?i)(password|passphrase|token|secret|(secret|hash|secret_access)[._]?key)$|\.account\.key\.` $key }}
{{- $isReference := or (regexMatch `\.(secretKeyRef|secrets)\.` $key) (regexMatch `^\$\{\w+\}$` (toString $value)) }}
{{- if and $isSecret $value (not $isReference) }}
{{- fail (printf "%s holds a literal %s, which would show in the manifests. Put it in a Secret, and name that under secrets.env or shipper.envSecrets." $place $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Client mode: a run's pod is the driver, and owns its executors, so they end with it. */}}
{{- define "ringsync.sparkSettings" -}}
{{- with .Values.spark }}
{{- if .executors }}
spark.master: k8s://https://kubernetes.default.svc
spark.authenticate: "true"
spark.driver.host: ${POD_IP}
spark.kubernetes.driver.pod.name: ${POD_NAME}
spark.kubernetes.namespace: {{ quote $.Release.Namespace }}
spark.kubernetes.container.image: {{ include "ringsync.image" $ | quote }}
spark.kubernetes.container.image.pullPolicy: {{ $.Values.image.pullPolicy }}
spark.kubernetes.authenticate.executor.serviceAccountName: {{ include "ringsync.name" $ }}-worker
spark.kubernetes.executor.podTemplateFile: /etc/ringsync/executor.yaml
spark.kubernetes.executor.limit.cores: {{ quote .cores }}
spark.executor.instances: {{ quote .executors }}
spark.executor.cores: {{ quote .cores }}
spark.executor.memory: {{ .memory }}
spark.executor.memoryOverhead: {{ .pythonMemory }}
{{- end }}
{{- if .eventLogClaim }}
spark.eventLog.enabled: "true"
spark.eventLog.dir: file:///var/log/spark
{{- end }}
{{- end }}
{{- end }}

{{- define "ringsync.dagsterSettings" -}}
{{- $name := include "ringsync.name" . }}
{{- $pod := include "ringsync.pod" (list . "run" (dict "resources" .Values.runs.resources)) | fromYaml -}}
{{ .Files.Get "dagster.yaml" }}
{{- with .Values.postgresql }}
storage:
  postgres:
    postgres_db:
      hostname: {{ .host | default (print $name "-postgresql") | quote }}
      port: {{ .port }}
      db_name: {{ quote .database }}
      username: {{ quote .user }}
      password: {env: DAGSTER_PG_PASSWORD}
      params: {sslmode: {{ .sslmode }}}
{{- end }}
# A run's output is in its pod's log; the webserver cannot see that pod's disk.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
run_launcher:
  module: dagster_k8s
  class: K8sRunLauncher
  config:
    job_image: {{ include "ringsync.image" . | quote }}
    image_pull_policy: {{ .Values.image.pullPolicy }}
    job_namespace: {{ quote .Release.Namespace }}
    service_account_name: {{ $pod.serviceAccountName }}
    instance_config_map: {{ $name }}-config
    dagster_home: /var/lib/dagster
    run_k8s_config:
      job_spec_config:
        ttl_seconds_after_finished: {{ int .Values.runs.keepFinishedSeconds }}
      pod_template_spec_metadata:
        labels: {{- include "ringsync.selector" (list . "run") | nindent 10 }}
      pod_spec_config: {{ omit $pod "containers" | toJson }}
      container_config: {{ omit (first $pod.containers) "name" "image" | toJson }}
{{- end }}
