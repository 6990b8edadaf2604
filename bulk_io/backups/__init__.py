"""Cassandra's incremental backups: finding them, shipping them and purging them."""
