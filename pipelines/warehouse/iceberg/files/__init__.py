"""Parquet files, as tasks read and write them."""
