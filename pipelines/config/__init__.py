"""ringsync.yaml as typed models. docs/configuration.md describes every key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from bulk_io.errors import UsageError
from bulk_io.schema import parse_table_name
from bulk_io.writer import constant_or_column
from pipelines.config.compatibility import check_sharing, check_source, check_table, check_warehouse
from pipelines.config.dagster import DagsterConfig
from pipelines.config.file import Amendment, read_model
from pipelines.config.source import SourceConfig as SourceConfig
from pipelines.config.types import (
    AnyCase,
    Duration,
    Level,
    PathOrUri,
    Section,
    Share,
    Text,
    Texts,
    listed,
    parse_duration,
)
from pipelines.config.warehouse import ColumnsConfig, TransformReference, WarehouseConfig
from pipelines.config.where import parse_where

_NAMED_SCHEDULES = ("hourly", "daily", "on_backup")
_CRON_LINE = re.compile(r"[\d*][\d*/,-]*( +[\w*/,#?-]+){4}")
_TABLE_NAME = re.compile(r"[\w*?\[\]!-]+\.[\w*?\[\]!-]+")


def _number_or_column(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | str | None):
        raise ValueError("expected a whole number, or the name of a column of the query.")
    return constant_or_column(value) if isinstance(value, str) else value


def _seconds_or_column(value: Any) -> Any:
    value = _number_or_column(value)
    is_duration = isinstance(value, str) and value[:1].isdigit()
    return round(parse_duration(value).total_seconds()) if is_duration else value


def _known_schedule(schedule: str) -> str:
    if _CRON_LINE.fullmatch(schedule):
        return schedule
    if (word := schedule.lower().lstrip("@").replace("-", "_")) in _NAMED_SCHEDULES:
        return word
    raise ValueError(f"{schedule!r} is not hourly, daily, on_backup or a cron line of five fields.")


def _readable_condition(where: str) -> str:
    parse_where(where)
    return where


def _changelog(value: Any) -> bool | str:
    if isinstance(value, str) and re.fullmatch(r"every[-_ ]write", value.strip(), re.IGNORECASE):
        return "every_write"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("expected true, false or every_write.") from None


_Schedule = Annotated[Text, AfterValidator(_known_schedule)]


class _Entry(Section):
    """An item of a list, which may be given as its name alone."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class TableConfig(_Entry):
    name: Text
    """`keyspace.table` as Cassandra stores it, or a pattern with `*`, `?` and `[...]`."""
    mode: Annotated[Literal["mirror", "retain", "history"], AnyCase] = "mirror"
    apply: Annotated[Literal["in_place", "deferred"], AnyCase] = "in_place"
    changelog: Annotated[bool | Literal["every_write"], PlainValidator(_changelog)] = False
    keep: Duration | None = None
    """How long retained rows, past versions and events stay. None: for ever."""
    schedule: _Schedule | None = None
    """`hourly`, `daily`, `on_backup` or a cron line. None: only when asked."""
    max_lag: Duration | None = None
    """How old the copy may be. By default that follows from `schedule`."""
    where: Annotated[Text, AfterValidator(_readable_condition)] | None = Field(
        default=None, repr=False
    )
    """Only the rows that meet it are loaded."""
    columns: ColumnsConfig = ColumnsConfig()
    max_deletes: Share = 0.5
    """The share of a mirror's rows that one sync may remove unasked. Expiry does not count."""
    quarantine: bool = False
    transform: TransformReference | None = None
    into: Text | None = None
    """`schema.table` in the warehouse, if not named like the source."""
    tenant_column: Text | None = None

    @field_validator("name")
    @classmethod
    def _qualified(cls, name: str) -> str:
        name = unquoted(name)
        if not _TABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not one keyspace.table, such as shop.orders or shop.*")
        return name

    @field_validator("into")
    @classmethod
    def _one_table(cls, into: str | None) -> str | None:
        if into is not None and not re.fullmatch(r"\w+\.\w+", into := unquoted(into)):
            raise ValueError(f"{into!r} is not one schema.table, such as shop.all_orders.")
        return into

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        check_table(self)
        return self

    @property
    def is_pattern(self) -> bool:
        return is_pattern(self.name)

    @property
    def logs_every_write(self) -> bool:
        return self.changelog == "every_write"

    @property
    def warehouse_name(self) -> str:
        return self.into or self.name

    def matches(self, table: str) -> bool:
        """As in CQL, `Shop.Orders` also stands for `shop.orders`."""
        keyspace, _, name = self.name.partition(".")
        return any(
            fnmatchcase(table, f"{first}.{second}")
            for first, second in product({keyspace, keyspace.lower()}, {name, name.lower()})
        )

    def covers(self, other: TableConfig) -> bool:
        """Whether this plainly matches every table that the other does."""
        stars_only = not is_pattern(self.name.replace("*", ""))
        return stars_only and self.matches(re.sub(r"\[.+?\]", "?", other.name))


class WriteBackConfig(_Entry):
    """A table that may be written. docs/writing.md describes the keys."""

    name: Text
    query: Text | None = None
    after: Texts = ()
    schedule: _Schedule | None = None
    consistency: Level | None = None
    timestamp: Annotated[int | str | None, BeforeValidator(_number_or_column)] = None
    ttl: Annotated[int | str | None, BeforeValidator(_seconds_or_column)] = None
    nulls: Annotated[Literal["tombstone", "skip"], AnyCase] = "tombstone"
    round: Texts = ()
    delete_partitions: bool = False
    dry_run: bool = False

    @field_validator("name")
    @classmethod
    def _one_table(cls, name: str) -> str:
        if not re.fullmatch(r"\w+\.\w+", name := unquoted(name), re.ASCII):
            raise ValueError(
                f"{name!r} is not one keyspace.table. List each table, with no pattern."
            )
        return name

    @field_validator("schedule")
    @classmethod
    def _by_the_clock(cls, schedule: str | None) -> str | None:
        if schedule == "on_backup":
            raise ValueError("a write-back runs hourly, daily or by a cron line.")
        return schedule

    @model_validator(mode="after")
    def _query_where_needed(self) -> Self:
        if self.query is None and (self.schedule or self.after):
            raise ValueError("`schedule` and `after` need a `query`.")
        return self

    def options(self) -> dict[str, Any]:
        """The keywords for `bulk_io.write`."""
        names = ("consistency", "timestamp", "ttl", "nulls", "round", "delete_partitions")
        return {name: getattr(self, name) for name in names}


class Config(Section):
    source: SourceConfig
    warehouse: WarehouseConfig
    staging: PathOrUri = Field(".ringsync/staging", repr=False)  # A URI may hold credentials.
    engine: Annotated[Literal["auto", "spark", "local"], AnyCase] = "auto"
    spark: dict[str, str] = Field(default_factory=dict, repr=False)
    """Spark's own settings, such as `spark.master`."""
    dagster: DagsterConfig = DagsterConfig()
    tables: Annotated[tuple[TableConfig, ...], BeforeValidator(listed)]
    write_back: Annotated[tuple[WriteBackConfig, ...], BeforeValidator(listed)] = ()

    @field_validator("tables")
    @classmethod
    def _each_once(cls, tables: tuple[TableConfig, ...]) -> tuple[TableConfig, ...]:
        if not tables:
            raise ValueError("list at least one table.")
        seen = set()
        for table in tables:
            if table.name in seen:
                raise ValueError(f"{table.name} is listed twice. Keep one of the two.")
            seen.add(table.name)
        check_sharing(tables)
        return tables

    @field_validator("tables")
    @classmethod
    def _each_pattern_can_apply(cls, tables: tuple[TableConfig, ...]) -> tuple[TableConfig, ...]:
        """A pattern that an earlier one covers would be ignored, along with its private columns."""
        for first, later in combinations((table for table in tables if table.is_pattern), 2):
            if first.covers(later):
                raise ValueError(
                    f"{later.name} would never apply, as a table takes the first pattern that "
                    f"matches, and {first.name} matches all of its tables. Put it first."
                )
        return tables

    @field_validator("tables")
    @classmethod
    def _private_columns_stay_private(
        cls, tables: tuple[TableConfig, ...]
    ) -> tuple[TableConfig, ...]:
        """An entry added just for its schedule must not undo a wider one's private columns."""
        hiding = [table for table in tables if table.is_pattern and table.columns.hides_any]
        silent = [table for table in tables if "columns" not in table.model_fields_set]
        for pattern, entry in product(hiding, silent):
            if pattern.covers(entry) if entry.is_pattern else pattern.matches(entry.name):
                raise ValueError(
                    f"{entry.name} would load in clear the columns that {pattern.name} hides. "
                    "Repeat its `columns`, or write `columns: {}` to hide none."
                )
        return tables

    @model_validator(mode="after")
    def _sections_compatible(self) -> Self:
        for table in self.tables:
            check_source(table, self.source)
            check_warehouse(table, self.warehouse)
        names = [entry.name for entry in self.write_back]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"`write_back` lists {twice[0]} twice. Join the queries with UNION ALL."
            )
        if names and not self.source.sidecar:
            raise ValueError("`write_back` needs `source.sidecar`, through which it writes.")
        self.warehouse.require_stage_over(self.staging)
        return self

    def writable(self, name: str) -> WriteBackConfig:
        """The entry that allows writing to a table."""
        spellings = [str(each) for each in parse_table_name(name).spellings()]
        entries = [entry for each in spellings for entry in self.write_back if entry.name == each]
        if not entries:
            raise UsageError(
                f"{name} may not be written. List it under `write_back` to allow that."
            )
        return entries[0]

    def syncs(self, table: str) -> bool:
        """Whether some entry under `tables` stands for it."""
        return any(entry.matches(table) for entry in self.tables)

    def by_pattern(self, table: str) -> bool:
        """Whether it takes its settings from a pattern, having no entry of its own."""
        return self.syncs(table) and self.table(table).is_pattern

    def table(self, name: str) -> TableConfig:
        """The settings of one table: its own entry, or else the first pattern that matches."""
        entries = [table for table in self.tables if table.name == name] or sorted(
            (table for table in self.tables if table.matches(name)), key=lambda t: t.is_pattern
        )
        if not entries:
            raise UsageError(f"{name} is not in the configuration. Add it under `tables`.")
        return entries[0]


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def is_spark_on_a_cluster(settings: Mapping[str, str]) -> bool:
    return not settings.get("spark.master", "local").startswith("local")


def unquoted(name: str) -> str:
    """Keyspace and table names hold only letters, digits and `_`, so CQL's quotes add nothing."""
    return name.strip().replace('"', "")


def load_config(path: str | Path = "ringsync.yaml", amend: Amendment | None = None) -> Config:
    """Contacts nothing. Paths in the result are absolute."""
    return read_model(Path(path), Config, amend)
