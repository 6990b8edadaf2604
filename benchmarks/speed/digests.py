"""A digest of a table's rows that is the same whatever their order and file format."""

from pathlib import Path

import duckdb
import pyarrow as pa

_TYPES = {
    "series": {
        "sensor": "INT",
        "at": "TIMESTAMPTZ",
        "battery": "INT",
        "humidity": "FLOAT",
        "ok": "BOOLEAN",
        "pressure": "DOUBLE",
        "status": "TEXT",
        "temperature": "DOUBLE",
    },
    "key_value": {"key": "TEXT", "value": "TEXT", "version": "BIGINT"},
    "wide": {
        "customer": "INT",
        "number": "INT",
        "amount": "DECIMAL(18, 2)",
        "attributes": "MAP(TEXT, TEXT)",
        "name": "TEXT",
        "note": "TEXT",
        "scores": "INT[]",
        "status": "TEXT",
        "tags": "TEXT[]",
    },
    "one_partition": {"id": "INT", "place": "INT", "content": "BLOB"},
}


def digest(table: str, rows: Path | pa.RecordBatchReader) -> tuple[int, int]:
    """`rows` is a directory of Parquet or CSV files, or a stream."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        is_csv = isinstance(rows, Path) and any(rows.rglob("*.csv"))
        if is_csv:
            relation = connection.read_csv(f"{rows}/**/*.csv", all_varchar=True, escapechar="\\")
        elif isinstance(rows, Path):
            relation = connection.read_parquet(f"{rows}/**/*.parquet")
        else:
            relation = connection.from_arrow(rows)
        values = ", ".join(_typed(*column, is_csv) for column in _TYPES[table].items())
        ((count, total),) = relation.aggregate(f"count(*), sum(hash({values}))").fetchall()
    return count, total


def _typed(name: str, kind: str, is_csv: bool) -> str:
    is_map, is_list = kind.startswith("MAP"), kind.endswith("[]")
    value = f'"{name}"{"::JSON" * (is_csv and (is_map or is_list))}::{kind}'
    # The Spark connector keeps the order of neither sets nor maps.
    return (
        f"list_sort(map_entries({value}))"
        if is_map
        else f"list_sort({value})"
        if is_list
        else value
    )
