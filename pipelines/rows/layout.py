"""A target's columns in one warehouse: their names and types, checked before any data moves."""

from __future__ import annotations

import difflib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from bulk_io.errors import UsageError
from bulk_io.schema import CqlType, Native, arrow_type
from bulk_io.sstable import key_slices_schema, token_type
from pipelines.config.compatibility import check_key
from pipelines.rows.dialect import Dialect
from pipelines.rows.overrides import Overrides
from pipelines.rows.stored_layout import LoadedColumn, StoredLayout
from pipelines.rows.target import Target
from pipelines.rows.timeuuids import SUFFIX, origin_of_time, timeuuid_behind
from pipelines.rows.transform import ROW, Transform
from pipelines.rows.types import StoredType, stored_type

INSTANT = pa.timestamp("ms", "UTC")
KEY_COLUMNS = ("_token", "_partition_key", "_clustering_key")
SYNC_COLUMNS = (*KEY_COLUMNS, "_written_at", "_expires_at", "_expires_whole")
ASIDE_COLUMNS = ("_refused_column", "_reason", "_refused_row")
"""Staged with each row where rows may be set aside. `_reason` is null for the others."""
OWN_COLUMNS = (*SYNC_COLUMNS, *ASIDE_COLUMNS, "_synced_at", "_deleted_at", "_removed", ROW)
VERSION_COLUMNS = ("_valid_from", "_valid_to")
"""These are ringsync's own only in `history` mode."""
END_COLUMNS = {"retain": "_deleted_at", "history": "_valid_to"}
"""By mode, the column that is set once a row is no longer live."""
_STAMPS = {
    "mirror": ("_synced_at",),
    "retain": ("_synced_at", "_deleted_at"),
    "history": ("_synced_at", "_deleted_at", *VERSION_COLUMNS),
}


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: StoredType
    origin: str = ""
    """Its name in the source, or as the transform returns it. Empty for our own columns."""
    source_type: CqlType | None = None
    """Set if it arrives as the source has it: not hashed, and of its own name and Arrow type."""


@dataclass(frozen=True)
class Layout:
    target: Target
    dialect: Dialect
    source_columns: tuple[str, ...]
    transform: Transform | None
    arriving: pa.Schema
    """The user's columns after hashing and the transform, before conversion."""
    columns: tuple[StoredColumn, ...]
    """The user's columns, and then the time of each timeuuid among them."""

    @property
    def key_columns(self) -> tuple[StoredColumn, ...]:
        """Those of the primary key, but for any that a transform has left out."""
        by_origin = {column.origin: column for column in self.columns}
        return tuple(
            by_origin[c.name] for c in self.target.source.primary_key if c.name in by_origin
        )

    @property
    def sync_columns(self) -> tuple[StoredColumn, ...]:
        token = token_type(self.target.partitioner)
        types = (token, pa.binary(), pa.binary(), pa.int64(), INSTANT, pa.bool_())
        return own_columns(zip(SYNC_COLUMNS, types, strict=True), self.dialect)

    @property
    def slice_columns(self) -> tuple[StoredColumn, ...]:
        schema = key_slices_schema(self.target.partitioner)
        return own_columns(zip(schema.names, schema.types, strict=True), self.dialect)

    @property
    def aside_columns(self) -> tuple[StoredColumn, ...]:
        return own_columns(((name, pa.string()) for name in ASIDE_COLUMNS), self.dialect)

    @property
    def staged_columns(self) -> tuple[StoredColumn, ...]:
        return (
            self.columns
            + self.sync_columns
            + (self.aside_columns if self.target.sets_aside else ())
        )

    @property
    def tenant_columns(self) -> tuple[StoredColumn, ...]:
        tenant = self.target.name.tenant_column
        return own_columns([(tenant, pa.string())] if tenant else [], self.dialect)

    @property
    def table_columns(self) -> tuple[StoredColumn, ...]:
        stamps = own_columns(((name, INSTANT) for name in _STAMPS[self.target.mode]), self.dialect)
        return self.columns + self.tenant_columns + self.sync_columns + stamps

    @property
    def quarantine_columns(self) -> tuple[StoredColumn, ...]:
        stamps = (c for c in self.table_columns if c.name in ("_synced_at", "_deleted_at"))
        return (*self.aside_columns, *self.tenant_columns, *self.sync_columns, *stamps)

    @property
    def version_columns(self) -> tuple[StoredColumn, ...]:
        """What tells the stored rows of one key apart. No two were written by one sync."""
        is_history = self.target.mode == "history"
        return own_columns([("_synced_at", INSTANT)] * is_history, self.dialect)

    @property
    def stored(self) -> StoredLayout:
        target, rules, source = self.target, self.target.columns, self.target.source
        key_id = hmac.digest(rules.hash_key, b"ringsync key id", "sha256").hex()[:16]
        dropped = {column.name for column in source.dropped}
        names = dropped | {column.name for column in source.columns}
        return StoredLayout(
            key=[column.name for column in source.primary_key],
            source={c.name: str(arrow_type(c.type)) for c in source.columns},
            columns={
                c.origin: LoadedColumn(c.name, c.type.sql, c.type.label) for c in self.columns
            },
            hashed=sorted(rules.hash),
            hash_key=key_id if rules.hash else None,
            transform=(code.reference, code.digest) if (code := self.transform) else None,
            quarantine=target.quarantine,
            tenant_column=target.name.tenant_column,
            partitioner=str(target.partitioner),
            mode=target.mode,
            apply=target.apply,
            changelog=target.changelog,
            where=target.row_filter.digest if target.row_filter else None,
            admits_by_expiry=bool(target.row_filter and target.row_filter.admits_by_expiry),
            dropped_and_withheld=sorted(filter(rules.withholds, dropped)),
            held=sorted(rules.held),
            hidden=sorted(name for name in names if rules.forbids(name) or name in rules.hash),
        )


def own_columns(
    fields: Iterable[tuple[str, pa.DataType]], dialect: Dialect
) -> tuple[StoredColumn, ...]:
    return tuple(StoredColumn(name, stored_type(kind, dialect)) for name, kind in fields)


def is_own_column(name: str, beside: Iterable[str]) -> bool:
    """Whether ringsync adds a column of this name to a table that has the columns `beside`.

    Not so `_deleted_at`: whoever selects it has rows that the source no longer has.
    """
    folded = name.lower()
    times = {f"{other.lower()}{SUFFIX}" for other in beside}
    return folded in times or folded in (*SYNC_COLUMNS, "_synced_at")


def staged_schema(columns: Iterable[StoredColumn]) -> pa.Schema:
    return pa.schema([(column.name, column.type.staged) for column in columns])


def lay_out(target: Target, dialect: Dialect) -> Layout:
    rules, table = target.columns, target.name.source
    check_privacy_rules(target)
    _ = target.row_filter  # Refuses a condition that does not fit.
    kept = [column for column in target.source.columns if not rules.withholds(column.name)]
    arriving = pa.schema(
        [(c.name, pa.string() if c.name in rules.hash else arrow_type(c.type)) for c in kept]
    )
    transform = Transform.load(table, target.transform) if target.transform else None
    if transform:
        arriving = transform(pa.RecordBatch.from_pylist([], arriving))[0].schema
    _check_known(target, "rename", rules.rename, arriving.names)
    overrides = Overrides(rules.types, arriving.names, dialect)
    clear = {column.name: column.type for column in kept if column.name not in rules.hash}
    columns, times = [], []
    for field in arriving:
        cql_type, name = clear.get(field.name), rules.rename.get(field.name, field.name)
        if cql_type is not None and arrow_type(cql_type) != field.type:
            cql_type = None
        try:
            kind = overrides.type_of(field, cql_type)
        except UsageError as error:
            raise UsageError(f"{table}, column {field.name}: {error}") from None
        columns.append(StoredColumn(name, kind, field.name, cql_type))
        if isinstance(cql_type, Native) and cql_type.name == "timeuuid":
            times.append(
                StoredColumn(
                    name + SUFFIX,
                    StoredType(dialect.time_type, pa.string(), "time"),
                    origin_of_time(field.name),
                )
            )
    if not rules.is_of_a_pattern:
        _check_known(target, "types", overrides.unknown(), arriving.names)
    columns += times
    _check_names(target, columns, dialect)
    return Layout(target, dialect, tuple(c.name for c in kept), transform, arriving, tuple(columns))


def check_privacy_rules(target: Target) -> None:
    rules = target.columns
    present = [column.name for column in target.source.columns]
    _check_known(target, "include", rules.include or (), present)
    _check_known(target, "exclude", rules.exclude, present)
    _check_known(target, "hash", rules.hash, present)
    check_key(
        target.name.source,
        target.source,
        target.partitioner,
        rules.withholds,
        rules.hash,
        changelog=target.changelog,
    )


def _check_known(target: Target, setting: str, names: Iterable[str], known: list[str]) -> None:
    """A misspelt name must stop the sync: the column that was meant would load in clear."""
    dropped = {column.name for column in target.source.dropped}
    for name in names:
        if name not in known and name not in dropped:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known)}."
            raise UsageError(
                f"{target.name.source}: columns.{setting} names {name}, which is not a column "
                f"that it loads. {hint}"
            )


def _check_names(target: Target, columns: list[StoredColumn], dialect: Dialect) -> None:
    """Case does not tell names apart: DuckDB ignores it, and so does Snowflake if set to."""
    table, tenant = target.name.source, target.name.tenant_column
    own = (*OWN_COLUMNS, *_STAMPS[target.mode])
    taken = {name: f"ringsync's own column {name}" for name in own}
    if tenant is not None:
        if tenant.lower() in taken:
            raise UsageError(f"{table}: tenant_column cannot be {taken[tenant.lower()]}.")
        taken[tenant.lower()] = f"the tenant column {tenant}"
    for column in columns:
        origin = timeuuid_behind(column.origin)
        called = f"the column {origin}" if origin == column.origin else f"the time of {origin}"
        remedy = f"Give it another name under columns.rename, as in {{{origin}: new_name}}."
        if column.name.lower() in taken:
            raise UsageError(
                f"{table}: {called} would clash with "
                f"{taken[column.name.lower()]} in {dialect.name}. {remedy}"
            )
        too_long = dialect.longest_name and len(column.name) > dialect.longest_name
        if too_long or not column.name or "\0" in column.name:
            raise UsageError(f"{table}: {dialect.name} allows no name {column.name!r}. {remedy}")
        taken[column.name.lower()] = called
