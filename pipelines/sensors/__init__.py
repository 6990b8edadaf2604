"""Sensors: new backups, new tables, leftovers, disk space and failed runs."""
