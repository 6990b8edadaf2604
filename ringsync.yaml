# What to sync, from where, to where. docs/configuration.md lists every key.
# ${VAR} is read from the environment, and paths are relative to this file.
source:
  sidecar: [http://127.0.0.1:9043]   # or  directories: [path or URI, ...]
  consistency: LOCAL_QUORUM
  # datacenter: datacenter1          # may be left out where there is one
  # backups: s3://bucket/cassandra   # incremental backups: cheaper syncs, and the changelog
  # disk: {warn: 50%, limit: 85%}    # of a node's disk; no snapshot is taken over the limit

warehouse:
  duckdb: warehouse.duckdb           # or  snowflake: {account, user, private_key_file, ...}

staging: .ringsync/staging           # a directory, or a URI such as s3://bucket/staging
engine: auto                         # auto | spark | local

tables:
  - name: shop.orders                # patterns too: shop.tenant_*
    mode: mirror                     # retain keeps deleted rows, marked by _deleted_at
    schedule: hourly                 # hourly | daily | a cron line | on_backup
    # columns: {exclude: [card], hash: [email]}

# write_back:                        # the only tables that may be written; see docs/writing.md
#   - name: shop.customer_totals
#     query: SELECT customer, sum(total) AS total FROM shop.orders GROUP BY customer
#     schedule: daily
