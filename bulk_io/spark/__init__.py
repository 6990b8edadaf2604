"""Cassandra in bulk from Spark."""
