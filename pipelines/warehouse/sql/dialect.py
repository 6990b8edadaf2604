"""What differs between DuckDB, Snowflake and Iceberg, as data."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from pipelines.rows.dialect import Dialect, quote


@dataclass(frozen=True, kw_only=True)
class SqlDialect(Dialect):
    transactional_ddl: bool
    random_text: str
    load_order: str
    """Where a deletion rewrites whole blocks, rows that expire together should share them."""
    checks_views: bool
    """Whether a view cannot even be described once a table under it lacks something."""
    row_number: str | None
    """A hidden column by which a row can be deleted again, with no second join."""
    exact_text: str = "{}"
    """Makes a text compare byte by byte, whatever collation its column has."""

    def exact(self, text: str) -> str:
        return self.exact_text.format(text)

    def identifier(self, name: str) -> str:
        return quote(self.stored_name(name))


# Arrow type: (DuckDB, Snowflake). Snowflake's BIGINT is NUMBER(38, 0), and its DOUBLE is FLOAT.
_SCALARS = {
    pa.bool_(): ("BOOLEAN", "BOOLEAN"),
    pa.int8(): ("TINYINT", "BIGINT"),
    pa.int16(): ("SMALLINT", "BIGINT"),
    pa.int32(): ("INTEGER", "BIGINT"),
    pa.int64(): ("BIGINT", "BIGINT"),
    pa.float32(): ("FLOAT", "DOUBLE"),
    pa.float64(): ("DOUBLE", "DOUBLE"),
    pa.string(): ("VARCHAR", "VARCHAR(134217728)"),
    pa.binary(): ("BLOB", "BINARY(67108864)"),
    pa.date32(): ("DATE", "DATE"),
    pa.time64("ns"): ("TIME_NS", "TIME(9)"),
    pa.timestamp("ms", "UTC"): ("TIMESTAMPTZ", "TIMESTAMP_TZ(3)"),
    pa.timestamp("us", "UTC"): ("TIMESTAMPTZ", "TIMESTAMP_TZ(6)"),
}


DUCKDB = SqlDialect(
    name="DuckDB",
    is_embedded=True,
    folds_to_upper_case=False,
    transactional_ddl=True,
    nested_types=True,
    longest_name=None,
    longest_text=None,
    scalar_types={arrow: sql for arrow, (sql, _) in _SCALARS.items()},
    time_type="TIMESTAMPTZ_NS",
    random_text="CAST(UUID() AS VARCHAR)",
    load_order="",
    merges_patches=False,  # Scattered updates have it compress whole columns again.
    checks_views=False,
    row_number="rowid",
    has_bignum=True,
    json_type="JSON",
)


# Its SQL runs in DuckDB, on the types there that stand for Iceberg's.
ICEBERG = replace(
    DUCKDB,
    name="Iceberg",
    scalar_types={
        **{arrow: sql for arrow, sql in DUCKDB.scalar_types.items() if sql != "TIME_NS"},
        **dict.fromkeys([pa.int8(), pa.int16()], "INTEGER"),
    },
    time_type="TIMESTAMPTZ",
    has_bignum=False,
    has_nanoseconds=False,
    json_type="VARCHAR",
    # Another scale means writing every file again. With 18, a product overflows in some engines.
    scale_step=9,
)


SNOWFLAKE = SqlDialect(
    name="Snowflake",
    is_embedded=False,
    folds_to_upper_case=True,
    transactional_ddl=False,
    nested_types=False,
    longest_name=255,
    longest_text=128 * 2**20,
    scalar_types={arrow: sql for arrow, (_, sql) in _SCALARS.items()},
    time_type="TIMESTAMP_TZ(9)",
    random_text="UUID_STRING()",
    load_order="ORDER BY CAST(_expires_at AS DATE), _token",
    merges_patches=True,  # A masking policy may hide the stored values from the loader.
    checks_views=True,
    row_number=None,
    exact_text="COLLATE({}, '')",
    reserved_columns=frozenset(
        {"LOCALTIME", "LOCALTIMESTAMP"}
        | {"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"}
    ),
)
