"""One connection to the catalog. PyIceberg speaks to each kind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from filelock import FileLock
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import (
    ForbiddenError,
    NoSuchIcebergTableError,
    NoSuchNamespaceError,
    NoSuchPropertyException,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, SortOrder

from pipelines.config.iceberg import IcebergConfig
from pipelines.warehouse.iceberg.files.errors import translated
from pipelines.warehouse.sql.names import Relation

_NO_SUCH_TABLE = (NoSuchTableError, NoSuchNamespaceError)


class Lake:
    """Without a catalog, it stands for an embedded one that nothing has been written to."""

    def __init__(self, catalog: Catalog | None, label: str) -> None:
        self._catalog, self._label = catalog, label

    def reaching(self) -> AbstractContextManager[None]:
        """For a caller that must tell our errors apart before `open_lake` has made them ours."""
        return translated(self._label, self._catalog.properties if self._catalog else {})

    def find(self, relation: Relation) -> Table | None:
        with suppress(*_NO_SUCH_TABLE):
            return self._catalog.load_table(_identifier(relation)) if self._catalog else None
        return None

    def spelt_otherwise(self, relation: Relation) -> Relation | None:
        """A table whose name differs only in case. Most engines could not tell the two apart."""
        alike = (
            r for r in self.relations(relation.schema) if str(r).lower() == str(relation).lower()
        )
        return next((each for each in alike if each != relation), None)

    def create(
        self,
        relation: Relation,
        schema: Schema,
        properties: Mapping[str, str],
        order: SortOrder = UNSORTED_SORT_ORDER,
    ) -> Table:
        """Or gives the one that someone else has just created."""
        catalog, identifier = self._catalog, _identifier(relation)
        assert catalog is not None
        with self._creating_once(relation.schema):
            if not catalog.namespace_exists(relation.schema):
                catalog.create_namespace_if_not_exists(relation.schema)
        try:
            return catalog.create_table(
                identifier, schema, sort_order=order, properties=dict(properties)
            )
        except TableAlreadyExistsError:
            return catalog.load_table(identifier)

    def relations(self, schema: str | None = None) -> Iterator[Relation]:
        """Of the namespaces at the top, where ringsync puts its tables, or of those named so."""
        if (catalog := self._catalog) is None:
            return
        for namespace in catalog.list_namespaces():
            if schema is None or namespace[0].lower() == schema.lower():
                with suppress(NoSuchNamespaceError, ForbiddenError):
                    names = catalog.list_tables(namespace)
                    yield from (Relation(*name) for name in names if len(name) == 2)

    def tables(self) -> Iterator[tuple[Relation, Table]]:
        for relation in self.relations():
            with suppress(NoSuchIcebergTableError, NoSuchPropertyException):  # Glue has others too.
                if table := self.find(relation):
                    yield relation, table

    @contextmanager
    def _creating_once(self, namespace: str) -> Iterator[None]:
        """A SQL catalog gives its database's own error to the second of two that create one."""
        try:
            yield
        except Exception:
            if not (self._catalog and self._catalog.namespace_exists(namespace)):
                raise


@contextmanager
def open_lake(config: IcebergConfig, label: str, *, writes: bool = False) -> Iterator[Lake]:
    """Errors within the block come out as ours."""
    file = config.sqlite_file
    if file and not (writes or file.exists()):
        yield Lake(None, label)
        return
    with translated(label, config.properties), ExitStack() as stack:
        with ExitStack() as first_use:
            if file and writes:
                file.parent.mkdir(parents=True, exist_ok=True)
                first_use.enter_context(FileLock(f"{file}.lock"))  # Opening creates its tables.
            catalog = load_catalog(config.catalog, **config.properties)
        stack.callback(catalog.close)
        yield Lake(catalog, label)


def _identifier(relation: Relation) -> tuple[str, str]:
    return relation.schema, relation.table
