"""ringsync as a Dagster Component, for a project that keeps its definitions in defs.yaml files."""

import dagster as dg
from pydantic import Field

from pipelines.assets.specs import Stage
from pipelines.config import TableConfig
from pipelines.factory import ringsync_definitions


class RingsyncComponent(dg.Component, dg.Model, dg.Resolvable):
    """Keeps warehouse tables equal to the Cassandra tables that a ringsync.yaml lists."""

    config: str = Field("ringsync.yaml", description="The file's path, relative to defs.yaml.")

    def get_asset_spec(self, spec: dg.AssetSpec, table: TableConfig, stage: Stage) -> dg.AssetSpec:
        """Override it to change a key, a group, owners or tags."""
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return ringsync_definitions(context.path / self.config, get_asset_spec=self.get_asset_spec)
