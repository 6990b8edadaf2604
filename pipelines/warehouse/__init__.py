"""Where synced tables land: one protocol, with DuckDB and Snowflake behind it."""
