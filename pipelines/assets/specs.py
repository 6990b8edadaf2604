"""The lineage of each entry under `tables`: source, snapshot, extract, load, cleanup."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import dagster as dg

from bulk_io.errors import UsageError
from pipelines.asset_keys import in_cluster, warehouse_key
from pipelines.config import Config, TableConfig, is_spark_on_a_cluster

Stage = Literal["source", "snapshot", "extract", "load", "cleanup"]
SpecHook = Callable[[dg.AssetSpec, TableConfig, Stage], dg.AssetSpec]

STEPS: tuple[Stage, ...] = ("snapshot", "extract", "load", "cleanup")

_DESCRIPTIONS: dict[Stage, str] = {
    "source": "`{}` in Cassandra.",
    "snapshot": "Hard links to the SSTables of `{}`, on each replica.",
    "extract": "The changed rows of `{}`, merged and staged.",
    "load": "`{}` in the warehouse.",
    "cleanup": "Clears the staged files and older snapshots of `{}`.",
}


@dataclass(frozen=True, eq=False)
class TableEntry:
    """A table or a pattern, with its assets."""

    table: TableConfig
    specs: Mapping[Stage, dg.AssetSpec]
    op_name: str
    shares_table: bool
    """Other entries load into its warehouse table too, so that table gets an asset of its own."""

    @property
    def key(self) -> dg.AssetKey:
        """The key of the loaded table."""
        return self.specs["load"].key

    @property
    def step_keys(self) -> list[dg.AssetKey]:
        return [self.specs[step].key for step in STEPS]


def entries_of(config: Config, hook: SpecHook | None) -> list[TableEntry]:
    loaders = Counter(table.warehouse_name for table in config.tables)
    entries: dict[str, TableEntry] = {}
    for table in config.tables:
        entry = _entry(config, table, hook, shared=loaders[table.warehouse_name] > 1)
        if (first := entries.setdefault(entry.op_name, entry)) is not entry:
            raise UsageError(
                f"{first.table.name} and {table.name} would get the same assets in Dagster. "
                "Write one of them another way, for example as a pattern."
            )
    return list(entries.values())


def shared_table_specs(config: Config, entries: list[TableEntry]) -> list[dg.AssetSpec]:
    """The warehouse tables that several entries load into."""
    loaders: dict[str, list[TableEntry]] = {}
    for entry in entries:
        if entry.shares_table:
            loaders.setdefault(entry.table.warehouse_name, []).append(entry)
    return [
        dg.AssetSpec(
            in_cluster(config, *name.split(".")),
            deps=[entry.key for entry in tenants],
            description=f"`{name}` in the warehouse, which its tenants share.",
            group_name=tenants[0].specs["load"].group_name,
            kinds={config.warehouse.kind.lower()},
        )
        for name, tenants in loaders.items()
    ]


def matched_table_specs(
    config: Config, entries: list[TableEntry], theirs: dg.Definitions
) -> list[dg.AssetSpec]:
    """Ties the tables that `theirs` depend on to the patterns that load them."""
    specs = [
        spec
        for each in theirs.assets or ()
        if isinstance(each, dg.AssetSpec | dg.AssetsDefinition)
        for spec in ([each] if isinstance(each, dg.AssetSpec) else each.specs)
    ]
    defined = {spec.key for spec in specs} | {entry.key for entry in entries}
    patterns = {e.table.name: e for e in entries if e.table.is_pattern and not e.table.into}
    found = []
    for key in sorted({dep.asset_key for spec in specs for dep in spec.deps} - defined):
        table = ".".join(key.path[-2:])
        is_ours = config.by_pattern(table) and warehouse_key(config, table) == list(key.path)
        if is_ours and (entry := patterns.get(config.table(table).name)):
            found.append(
                dg.AssetSpec(
                    key,
                    deps=[entry.key],
                    description=_DESCRIPTIONS["load"].format(table),
                    group_name=entry.specs["load"].group_name,
                    kinds={config.warehouse.kind.lower()},
                )
            )
    return found


def _entry(
    config: Config, table: TableConfig, hook: SpecHook | None, *, shared: bool
) -> TableEntry:
    keyspace, name = map(_word, table.name.split("."))
    # The UI shows the last part of a key alone.
    keys = {step: ["ringsync", keyspace, f"{name}_{step}"] for step in STEPS}
    keys["source"] = ["cassandra", keyspace, name]
    if not shared:
        keys["load"] = [_word(part) for part in table.warehouse_name.split(".")]
    kinds = {
        "source": {"cassandra"},
        "snapshot": {"cassandra"},
        "extract": _engine_kinds(config),
        "load": {config.warehouse.kind.lower()},
        "cleanup": {"python"},
    }
    specs: dict[Stage, dg.AssetSpec] = {}
    upstream: list[dg.AssetKey] = []
    for stage, description in _DESCRIPTIONS.items():
        spec = dg.AssetSpec(
            in_cluster(config, *keys[stage]),
            deps=upstream,
            description=description.format(table.name),
            group_name="_".join(in_cluster(config, keyspace)),
            kinds=kinds[stage],
            skippable=stage != "source",
        )
        specs[stage] = _runnable(hook(spec, table, stage), table, upstream) if hook else spec
        upstream = [specs[stage].key]
    return TableEntry(table, specs, "__".join(in_cluster(config, "sync", keyspace, name)), shared)


def _runnable(spec: dg.AssetSpec, table: TableConfig, upstream: list[dg.AssetKey]) -> dg.AssetSpec:
    """A spec as the user's hook has changed it."""
    if spec.partitions_def is not None:
        raise partitions_error(table)
    # `on_cron` waits for what is upstream, which is the source or a step of this very run.
    if upstream and (ignore := getattr(spec.automation_condition, "ignore", None)):
        condition = ignore(dg.AssetSelection.assets(*upstream))
        return spec.replace_attributes(automation_condition=condition)
    return spec


def partitions_error(table: TableConfig) -> UsageError:
    return UsageError(
        f"The assets of {table.name} cannot have partitions: each sync brings the whole table up "
        "to date, whatever the partition. Partition an asset downstream, or backfill "
        "ringsync/reload_tables."
    )


def _engine_kinds(config: Config) -> set[str]:
    """`auto` starts Spark only on a cluster, and only for large reads."""
    if config.engine == "auto" and is_spark_on_a_cluster(config.spark):
        return {"python", "spark"}
    return {"spark" if config.engine == "spark" else "python"}


def _word(name: str) -> str:
    """Dagster's names cannot hold wildcards: `tenant_*` becomes `tenant_ANY`."""
    return re.sub(r"\W", "_", name.replace("*", "ANY").replace("?", "ONE"), flags=re.ASCII)
