"""The SQL that shows Iceberg tables in Snowflake, which then reads them where they lie."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from pipelines.config import Config, is_pattern
from pipelines.config.iceberg import IcebergConfig
from pipelines.rows.dialect import quote
from pipelines.rows.target import TargetName
from pipelines.warehouse.snowflake.account import account_object, literal
from pipelines.warehouse.sql.dialect import SNOWFLAKE
from pipelines.warehouse.sql.names import Relation, Relations

_VOLUME, _CATALOG, _BLANK = "RINGSYNC_LAKE", "RINGSYNC_CATALOG", "'...'"
_PROVIDERS = {
    "s3": f"STORAGE_PROVIDER = 'S3' STORAGE_AWS_ROLE_ARN = {_BLANK}",
    "gcs": "STORAGE_PROVIDER = 'GCS'",
    "azure": f"STORAGE_PROVIDER = 'AZURE' AZURE_TENANT_ID = {_BLANK}",
}


def visibility_sql(
    config: Config,
    iceberg: IcebergConfig,
    database: str,
    metadata_of: Callable[[Relation], str | None],
) -> str:
    """`metadata_of` gives a table's current metadata file, for a catalog that Snowflake lacks."""
    database, place = account_object(database), iceberg.properties.get("warehouse", "")
    url = _as_snowflake_spells(place)
    lines = [
        "-- To query the Iceberg tables in Snowflake, run this there after their first sync.",
        f"-- Fill in each {_BLANK} first. It has not been tried on a real account.",
        *["-- Snowflake cannot read a directory, so keep the tables in a bucket."]
        * place.startswith("file:"),
        f"CREATE EXTERNAL VOLUME IF NOT EXISTS {_VOLUME} ALLOW_WRITES = FALSE",
        "  STORAGE_LOCATIONS = ((NAME = 'lake'",
        f"    STORAGE_BASE_URL = {literal(url) if url else _BLANK}",
        f"    {_PROVIDERS[url.partition(':')[0] if url else 's3']}));",
        f"CREATE CATALOG INTEGRATION IF NOT EXISTS {_CATALOG}",
        *(f"  {line}" for line in _integration(iceberg)),
        "  ENABLED = TRUE;",
        f"CREATE DATABASE IF NOT EXISTS {database};",
    ]
    if is_by_file := iceberg.kind not in ("rest", "glue"):
        lines += [
            "-- Snowflake cannot ask this catalog. After each sync, give it the new metadata file:",
            f"-- ALTER ICEBERG TABLE ... REFRESH {_BLANK}; REST and Glue need no such step.",
        ]
    for relation in dict.fromkeys(_relations(config)):
        schema = f"{database}.{quote(SNOWFLAKE.relation_name(relation.schema))}"
        if (creation := f"CREATE SCHEMA IF NOT EXISTS {schema};") not in lines:
            lines.append(creation)
        found = (
            f"CATALOG_NAMESPACE = {literal(relation.schema)} "
            f"CATALOG_TABLE_NAME = {literal(relation.table)} AUTO_REFRESH = TRUE"
        )
        if is_by_file:
            path = (metadata_of(relation) or "").removeprefix(place.rstrip("/") + "/")
            found = f"METADATA_FILE_PATH = {literal(path) if path else _BLANK}"
        table = f"{schema}.{quote(SNOWFLAKE.relation_name(relation.table))}"
        lines.append(f"CREATE ICEBERG TABLE IF NOT EXISTS {table}")
        lines.append(f"  EXTERNAL_VOLUME = '{_VOLUME}' CATALOG = '{_CATALOG}' {found};")
    if any(is_pattern(table.warehouse_name) for table in config.tables):
        lines.append("-- Each table that a pattern matches needs such a statement of its own.")
    return "\n".join(lines) + "\n"


def _relations(config: Config) -> Iterator[Relation]:
    for table in config.tables:
        if not is_pattern(table.warehouse_name):
            relations = Relations.of(TargetName.of(table, table.name))
            yield relations.public
            yield from [relations.changelog] * bool(table.changelog)
            yield from [relations.quarantine] * table.quarantine


def _integration(iceberg: IcebergConfig) -> list[str]:
    def given(key: str) -> str:
        value = iceberg.without_credentials(key)
        return literal(value) if value else _BLANK

    if iceberg.kind == "glue":
        return [
            f"CATALOG_SOURCE = GLUE TABLE_FORMAT = ICEBERG GLUE_AWS_ROLE_ARN = {_BLANK}",
            f"GLUE_CATALOG_ID = {given('glue.id')} GLUE_REGION = {given('glue.region')}",
        ]
    if iceberg.kind == "rest":
        return [
            "CATALOG_SOURCE = ICEBERG_REST TABLE_FORMAT = ICEBERG",
            f"REST_CONFIG = (CATALOG_URI = {given('uri')} CATALOG_NAME = {given('warehouse')})",
            f"REST_AUTHENTICATION = (TYPE = OAUTH OAUTH_CLIENT_ID = {_BLANK}",
            f"  OAUTH_CLIENT_SECRET = {_BLANK} OAUTH_ALLOWED_SCOPES = ({given('scope')}))",
        ]
    return ["CATALOG_SOURCE = OBJECT_STORE TABLE_FORMAT = ICEBERG"]


def _as_snowflake_spells(place: str) -> str | None:
    """None unless it is in a bucket."""
    scheme, _, path = place.partition("://")
    if azure := re.fullmatch(r"(.+)@(\w+)\.(?:dfs|blob)(\.[^/]+)(.*)", path):
        container, account, domain, folder = azure.groups()
        return f"azure://{account}.blob{domain}/{container}{folder.rstrip('/')}/"
    spelt = {"s3": "s3", "s3a": "s3", "gs": "gcs"}.get(scheme)
    return spelt and f"{spelt}://{path.rstrip('/')}/"
