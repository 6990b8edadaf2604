"""Talking to a cluster: the Cassandra Sidecar over HTTP, and CQL for metadata."""
