"""Apache Iceberg: tasks write the files, and one commit in the catalog makes them the table."""
