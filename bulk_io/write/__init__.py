"""The bulk writer. `import bulk_io` loads this file, so it must import nothing."""
