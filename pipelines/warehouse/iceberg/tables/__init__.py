"""Catalogs, snapshots and ledgers: what the driver handles."""
