# Dagster's instance settings. Copy this file into $DAGSTER_HOME, or merge it into your own.
telemetry:
  enabled: false

# A lease in staging keeps runs on one table apart. These limits share out the run slots.
concurrency:
  runs:
    max_concurrent_runs: 10
    tag_concurrency_limits:
      # One partition of a backfill at a time, so that scheduled syncs get their turn.
      - key: dagster/backfill
        value: {applyLimitPerUniqueValue: true}
        limit: 1
      # Fewer than max_concurrent_runs, so that freeing a full disk never waits for a slot.
      - key: ringsync/work
        value: sync
        limit: 6

# Fails runs that never start or never finish cancelling, and on Kubernetes those whose pod died.
run_monitoring:
  enabled: true
  start_timeout_seconds: 600
  cancel_timeout_seconds: 300
  poll_interval_seconds: 60

retention:
  schedule:
    purge_after_days: 90
  sensor:
    purge_after_days: {skipped: 7, success: 30, failure: 90}
