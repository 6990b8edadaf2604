"""Removes partitions from all tables of a target, and records that in `_ringsync.erased`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from pipelines.rows.erasures import Erasure, erasures_of
from pipelines.rows.layout import INSTANT, Layout, own_columns
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import TargetName
from pipelines.warehouse.model import Applied, ChangeSet, ErasedPartitions, Erasing, Ledger, Remnant
from pipelines.warehouse.sql import drift
from pipelines.warehouse.sql.ledger import LedgerTable, fence_lost
from pipelines.warehouse.sql.names import HISTORY, OWN_SCHEMA, Relation, Relations
from pipelines.warehouse.sql.predicates import instant_parameter, instant_text
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.tenants import Tenant

ERASED = Relation(OWN_SCHEMA, "erased")
_RECORD = {"digest": pa.string(), "keyed_by": pa.string(), "written_until": pa.int64()}
ERASED_FIELDS = {"source": pa.string(), **_RECORD, "erased_at": INSTANT}


def read_erasures(session: Session, name: TargetName) -> list[Erasure]:
    """They go by the source alone, and so outlast the ledger and a change of `into`."""
    rows = session.records(ERASED, f"{session.dialect.exact('source')} = ?", [name.source])
    return [Erasure(row["digest"], row["keyed_by"], int(row["written_until"])) for row in rows]


def erase_partitions(
    session: Session, layout: Layout, changes: ChangeSet, erased: ErasedPartitions
) -> Erasing:
    """Everything but COMMIT.

    `changes` has no rows. It moves the ledger on, so that no sync can load what it staged before.
    """
    name, ledgers = layout.target.name, LedgerTable(session, layout.target.name)
    ledger = ledgers.read()
    if not (ledger and ledger.layout and ledger.version == changes.version):
        raise fence_lost(name, changes)
    keys = session.name(session.load_batches(layout.slice_columns[:2], erased.stored.to_batches()))
    records, unreached = _other_targets(session, name, ledger.layout)
    records[name], until = ledger.layout, dict(erased.written_until)
    matches, parts = {}, len(layout.target.source.partition_key)
    for each, record in records.items():
        matches[each] = _row_matches(session, each, record, keys)
        if "changelog" in record.tables and session.describe(Relations.of(each).changelog):
            found = list(_event_keys(session, each, parts, keys, erased))
            for _, key, written_at in found:
                until[key] = max(until[key], written_at)
            texts = _loaded(session, {"key": pa.string()}, pa.table({"key": [f[0] for f in found]}))
            column = session.dialect.identifier("key")
            same_key = f"{session.dialect.exact(f't.{column}')} = k.{column}"
            matches[each][Relations.of(each).changelog] = f"{texts} AS k WHERE {same_key}"
    new = erasures_of(until, erased.hash_key, read_erasures(session, name))
    digests = _loaded(session, _RECORD, pa.Table.from_pylist([each._asdict() for each in new]))
    session.create_table(ERASED, ERASED_FIELDS)
    ledgers.create_history()
    state = session.long_text(json.dumps(changes.state, separators=(",", ":")))
    whole = {each for each, record in records.items() if _has_all_tables(session, each, record)}

    session.execute("BEGIN")
    ledgers.advance(changes, state, None, is_full=False)
    removed = {}
    for each, record in records.items():
        own = Tenant(session, each).own()
        with drift.noting_removals(session, each, record) if each in whole else nullcontext():
            for table, match in matches[each].items():
                delete = f"DELETE FROM {session.name(table)} AS t USING {match} AND {own.sql}"
                removed[str(table)] = session.execute(delete, own.parameters)
        LedgerTable(session, each).amend_layout(record)
    session.execute(
        f"INSERT INTO {session.name(ERASED)} "
        f"SELECT ?, {', '.join(_RECORD)}, {instant_parameter(session)} FROM {digests} AS r",
        [name.source, instant_text(datetime.now(UTC))],
    )
    ledgers.add_history(changes, Applied(changes.version + 1))
    return Erasing(removed, unreached)


def unreached_target(table: Relation) -> Remnant:
    until = "you remove it. Its ledger is gone, or its keys were hashed in another way"
    return Remnant(f"{table}, an earlier target", until)


def _other_targets(
    session: Session, name: TargetName, now: StoredLayout
) -> tuple[dict[TargetName, StoredLayout], list[Remnant]]:
    """Where the source was loaded under another `into`, and those whose keys cannot be matched."""
    records, unreached, source = {}, list[Remnant](), session.dialect.exact("source")
    select = f"SELECT DISTINCT target FROM {session.name(HISTORY)} WHERE {source} = ?"
    loaded = session.fetch(select, [name.source]) if session.describe(HISTORY) else []
    for (into,) in loaded:
        # As a tenant, since the table may by now be loaded from another source.
        other = TargetName(name.source, into, tenant_column="any")
        relations = Relations.of(other)
        if relations.ledger == Relations.of(name).ledger:
            continue
        record = (LedgerTable(session, other).read() or Ledger()).layout
        if record and record.has_keys_like(now):
            records[replace(other, tenant_column=record.tenant_column)] = record
            continue
        tables = (relations.public, relations.changelog, relations.quarantine)
        unreached += map(unreached_target, filter(session.describe, tables))
    return records, unreached


def _row_tables(name: TargetName, record: StoredLayout) -> list[Relation]:
    relations = Relations.of(name)
    aside = [relations.quarantine] * ("quarantine" in record.tables)
    return [*relations.holding_rows(record.apply), *aside]


def _has_all_tables(session: Session, name: TargetName, record: StoredLayout) -> bool:
    return all(map(session.describe, [Relations.of(name).public, *_row_tables(name, record)]))


def _row_matches(
    session: Session, name: TargetName, record: StoredLayout, keys: str
) -> dict[Relation, str]:
    """For each table that is there, what follows USING."""
    same_partition = "t._token = k._token AND t._partition_key = k._partition_key"
    tables = filter(session.describe, _row_tables(name, record))
    return dict.fromkeys(tables, f"{keys} AS k WHERE {same_partition}")


def _event_keys(
    session: Session, name: TargetName, parts: int, keys: str, erased: ErasedPartitions
) -> Iterator[tuple[str, bytes, int]]:
    """Each `key` of the partitions' events, with the partition key and its newest write time.

    Events have no token where the key is hashed, and key columns may have been renamed since.
    """
    own, column = Tenant(session, name).own(), f"t.{session.dialect.identifier('key')}"

    def values(text: str) -> str:
        pairs: Any = json.loads(text, parse_float=str, object_pairs_hook=list)
        return repr([value for _, value in pairs[:parts]])

    wanted = {values(text): key for key, text in erased.shown.items()}
    exact = session.dialect.exact(column)
    select = (
        f"SELECT {exact}, MAX(t.written_at) FROM {session.name(Relations.of(name).changelog)} AS t "
        f"WHERE (t._token IS NULL OR t._token IN (SELECT _token FROM {keys} AS k)) AND {own.sql} "
        f"GROUP BY {exact}"
    )
    for batch in session.stream(select, own.parameters):
        for text, written_at in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True):
            if (key := wanted.get(values(text))) is not None:
                yield text, key, int(written_at)


def _loaded(session: Session, fields: dict[str, pa.DataType], rows: pa.Table) -> str:
    columns = own_columns(fields.items(), session.dialect)
    return session.name(session.load_batches(columns, rows.to_batches()))
