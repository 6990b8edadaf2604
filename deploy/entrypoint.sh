#!/bin/bash
# Runs its arguments. Spark on Kubernetes passes the one word `executor`, with its settings in
# the environment, and PySpark's package has no script that understands that.
set -euo pipefail

if [[ ${1:-} != executor ]]; then
  exec "$@"
fi

export SPARK_HOME
SPARK_HOME=$(python -c 'import pyspark; print(pyspark.__path__[0])')

java_options=()
for ((number = 0; ; number++)); do
  variable=SPARK_JAVA_OPT_$number
  [[ -v $variable ]] || break
  java_options+=("${!variable}")
done

exec java "${java_options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
  -cp "${SPARK_CONF_DIR:+$SPARK_CONF_DIR:}${SPARK_CLASSPATH:+$SPARK_CLASSPATH:}$SPARK_HOME/jars/*" \
  org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
  --driver-url "$SPARK_DRIVER_URL" \
  --app-id "$SPARK_APPLICATION_ID" \
  --executor-id "$SPARK_EXECUTOR_ID" \
  --cores "$SPARK_EXECUTOR_CORES" \
  --hostname "$SPARK_EXECUTOR_POD_IP" \
  --podName "$SPARK_EXECUTOR_POD_NAME" \
  --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
