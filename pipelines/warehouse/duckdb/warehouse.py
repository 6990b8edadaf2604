"""DuckDB: a file that one process may write at a time, so each call opens and closes it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import cast

import duckdb
import pyarrow as pa
from filelock import FileLock, Timeout
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from pipelines.rows.target import TargetName
from pipelines.warehouse.duckdb.copying import copy_database, remove_database
from pipelines.warehouse.duckdb.session import DIALECT, DuckDbSession
from pipelines.warehouse.errors import WarehouseError, WarehouseUnavailableError
from pipelines.warehouse.model import Remnant
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql_warehouse import Select, SqlWarehouse


@dataclass(frozen=True)
class DuckDbWarehouse(SqlWarehouse):
    path: Path
    wait_for_ringsync: float = 3600
    """Seconds to wait for another table's load."""
    wait_for_others: float = 5
    """Seconds to wait for another program, which may well keep the file all day."""

    dialect = DIALECT

    @contextmanager
    def session(self, label: str, *, writes: bool = False) -> Iterator[Session]:
        with ExitStack() as stack:
            if writes or self.path.exists():
                self._take_turn(stack, label, writes)
                retrying = Retrying(
                    retry=retry_if_exception_type(WarehouseUnavailableError),
                    stop=stop_after_delay(self.wait_for_others),
                    wait=wait_fixed(0.2),
                    reraise=True,
                )
                connection = retrying(self._connect, label, writes)
            else:
                connection = duckdb.connect()
            stack.enter_context(connection)
            scratch = stack.enter_context(TemporaryDirectory(prefix="ringsync-"))
            session = DuckDbSession(connection, label, Path(scratch))
            if writes:
                # To keep the order, it leaves row groups half full, and later writes them again.
                session.execute("SET SESSION preserve_insertion_order = false")
            yield session

    def waiting(self, seconds: float) -> DuckDbWarehouse:
        return replace(self, wait_for_others=max(self.wait_for_others, seconds))

    def check(self, schemas: Sequence[str]) -> None:
        if self.path.exists():
            with self.session("warehouse", writes=True):
                return
        directory = next(parent for parent in self.path.absolute().parents if parent.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
            raise WarehouseError(f"{self.path} cannot be created. Check warehouse.duckdb.")

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        return self._read(
            "query", lambda session: cast(DuckDbSession, session).stream_losslessly(sql)
        )

    def scrub(self, name: TargetName) -> list[Remnant]:
        """Deleted rows stay in a file's blocks, so what is left is copied to a new one."""
        path = self.path.resolve()
        draft = path.with_name(f"{path.name}.erasing")
        with self.session(name.source, writes=True) as session:
            try:
                remove_database(draft)
                copy_database(session, draft)
                shutil.copymode(path, draft)
                with suppress(PermissionError):
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
                draft.replace(path)
            except (WarehouseError, OSError) as error:
                remove_database(draft)
                raise WarehouseError(
                    f"{name.source}: the rows are deleted, but {path} could not be written anew, "
                    "and so may hold them in freed blocks. Remove the cause, such as a full disk, "
                    f"and erase again.\n  {error}"
                ) from error
        return [Remnant(f"copies of {path}, and the disk's own freed blocks", "you remove them")]

    def _read(self, label: str, select: Select) -> Iterator[pa.RecordBatch]:
        """By way of a temporary file, so that a slow reader does not keep syncs waiting."""
        with TemporaryFile() as spool:
            batches = super()._read(label, select)
            if (first := next(batches, None)) is None:
                return
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            with pa.ipc.new_stream(spool, first.schema, options=options) as writer:
                writer.write_batch(first)
                for batch in batches:
                    writer.write_batch(batch)
            spool.seek(0)
            yield from pa.ipc.open_stream(spool)

    def _take_turn(self, stack: ExitStack, label: str, writes: bool) -> None:
        """DuckDB's own lock fails at once, and does not tell our processes from others."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{self.path.resolve()}.lock", self.wait_for_ringsync))
        except Timeout as error:
            raise WarehouseUnavailableError(
                f"{label}: another ringsync process has held {self.path} for "
                f"{self.wait_for_ringsync:.0f} s. Try again when it has finished."
            ) from error
        except OSError as error:
            if writes:
                raise WarehouseError(
                    f"{label}: {self.path} cannot be written ({error}). Check warehouse.duckdb."
                ) from error

    def _connect(self, label: str, writes: bool) -> duckdb.DuckDBPyConnection:
        try:
            try:
                return duckdb.connect(self.path.absolute(), read_only=not writes)
            except duckdb.ConnectionException:
                if writes:
                    raise
                # This process has the file open for writing, and DuckDB allows one mode.
                return duckdb.connect(self.path.absolute())
        except duckdb.Error as error:
            if (
                isinstance(error, duckdb.ConnectionException)
                or "lock" in str(error).lower().split()
            ):
                raise WarehouseUnavailableError(
                    f"{label}: another program has {self.path} open, and DuckDB lets only one use "
                    "a file that is being written. Close it there, or let `sync --wait` wait."
                    f"\n  {error}"
                ) from error
            raise WarehouseError(
                f"{label}: {self.path} cannot be opened. Check warehouse.duckdb.\n  {error}"
            ) from error
