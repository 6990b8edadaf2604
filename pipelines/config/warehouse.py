"""The parts of ringsync.yaml that say where rows go, and in what form."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, ValidationInfo, model_validator

from bulk_io.errors import UsageError
from pipelines.config.iceberg import IcebergConfig
from pipelines.config.stage_urls import path_in_stage
from pipelines.config.types import Duration, LocalPath, Section, Text, Texts, beside_file

_SHORTEST_HASH_KEY = 16


def _three_parts(name: str) -> str:
    if name.count(".") != 2 or not all(name.lstrip("@").split(".")):
        raise ValueError("write it in full, as database.schema.stage.")
    return name.lstrip("@")


def _transform(reference: str, info: ValidationInfo) -> str:
    location, _, function = reference.rpartition(":")
    if not location or not function.isidentifier():
        raise ValueError("write it as file.py:function or as module:function.")
    if not location.endswith(".py"):
        return reference
    return f"{beside_file(Path(location), info)}:{function}"


TransformReference = Annotated[Text, AfterValidator(_transform)]


class ExternalStageConfig(Section):
    name: Annotated[Text, AfterValidator(_three_parts)]
    url: Text
    """Where the stage points, in Snowflake's spelling or in that of `staging`."""


class SnowflakeConfig(Section):
    account: Text
    user: Text
    private_key_file: LocalPath | None = None
    private_key_passphrase: SecretStr | None = None
    token: SecretStr | None = None
    """A programmatic access token, in place of a key pair."""
    database: Text
    warehouse: Text
    role: Text | None = None
    url: HttpUrl | None = None
    """Where the account's address is not the usual one, as with private connectivity."""
    external_stage: ExternalStageConfig | None = None
    login_timeout: Duration = timedelta(minutes=1)
    network_timeout: Duration = timedelta(minutes=1)
    """How long a request is tried again. It does not limit how long a statement may run."""
    lock_timeout: Duration = timedelta(minutes=30)

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        is_borrowed = isinstance(self, BorrowedSnowflakeConfig)
        if bool(self.private_key_file) == bool(self.token) and not is_borrowed:
            raise ValueError("set exactly one of `private_key_file` and `token`.")
        return self


class SignIn(NamedTuple):
    arguments: Mapping[str, Any]
    """For the connector."""
    private_key: bytes | None
    passphrase: str | None


class BorrowedSnowflakeConfig(SnowflakeConfig):
    """Signs in as a Dagster resource does. A file cannot hold one."""

    sign_in: Callable[[], SignIn] = Field(repr=False, exclude=True)


class WarehouseConfig(Section):
    duckdb: LocalPath | None = None
    snowflake: SnowflakeConfig | None = None
    iceberg: IcebergConfig | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.duckdb, self.snowflake, self.iceberg)) != 1:
            raise ValueError(
                "set exactly one of `duckdb`, `snowflake` and `iceberg`. "
                "For Iceberg with its embedded catalog, write `iceberg: {}`."
            )
        return self

    @property
    def kind(self) -> str:
        return "Snowflake" if self.snowflake else "Iceberg" if self.iceberg else "DuckDB"

    @property
    def place(self) -> str:
        """Equal for two configurations that load into one database."""
        if self.snowflake:
            return f"{self.snowflake.account}/{self.snowflake.database}".lower()
        return self.iceberg.place if self.iceberg else os.path.realpath(self.duckdb or "")

    def require_stage_over(self, staging: str) -> None:
        """A stage that points elsewhere would never be used."""
        stage = self.snowflake.external_stage if self.snowflake else None
        if stage and path_in_stage(staging, stage.url) is None:
            raise ValueError(
                "`staging` is not under warehouse.snowflake.external_stage.url, so Snowflake "
                "could not read the staged files through that stage. Make both name the same "
                "bucket and path, or remove `external_stage`."
            )


class ColumnsConfig(Section):
    include: Texts | None = None
    exclude: Texts = ()
    hash: Texts = ()
    hash_key: SecretStr | None = None
    """By default the environment variable RINGSYNC_HASH_KEY."""
    types: dict[str, Text] = Field(default_factory=dict)
    rename: dict[str, Text] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.hash:
            if name in self.exclude or (self.include is not None and name not in self.include):
                raise ValueError(f"{name} is both hashed and left out. Choose one.")
        return self

    @property
    def hides_any(self) -> bool:
        return bool(self.exclude or self.hash or self.include is not None)

    def secret_key(self) -> bytes:
        """Empty if nothing is hashed. Read only now, so that listing tables needs no secret."""
        if not self.hash:
            return b""
        if not (key := self.key_if_set()):
            raise UsageError(
                f"columns.hash needs a secret key of at least {_SHORTEST_HASH_KEY} characters. "
                "Set the environment variable RINGSYNC_HASH_KEY, for example to the output of "
                "`openssl rand -hex 32`, and keep it."
            )
        return key

    def key_if_set(self) -> bytes:
        given = self.hash_key.get_secret_value() if self.hash_key else None
        # A secret that comes from a file often ends in a newline, which is not part of it.
        key = (given or os.environ.get("RINGSYNC_HASH_KEY", "")).strip()
        return key.encode() if len(key) >= _SHORTEST_HASH_KEY else b""
