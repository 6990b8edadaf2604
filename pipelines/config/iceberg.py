"""`warehouse.iceberg`: the name of a catalog, and PyIceberg's properties for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, model_validator

from pipelines.config.types import Section, Text, beside_file

_SQLITE = "sqlite:///"
_SCHEMES = ("s3", "s3a", "gs", "abfs", "abfss", "oss", "hdfs", "file")
_TYPES = ("sql", "rest", "glue", "hive", "dynamodb", "bigquery")


class IcebergConfig(Section):
    catalog: Text = "ringsync"
    properties: dict[str, Any] = Field(default_factory=dict, repr=False)
    """In the file, these stand beside `catalog`. They may hold credentials."""

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        values = dict(_flat(given))
        named = {"catalog": values.pop("catalog")} if "catalog" in values else {}
        if kind := values.get("type"):
            if (kind := str(kind).lower()) not in _TYPES:
                raise ValueError(f"`type` must be one of {', '.join(_TYPES)}.")
            values["type"] = kind
        # A name alone stands for a catalog in PyIceberg's own file or environment variables.
        is_elsewhere = named or values.keys() & {"type", "uri", "py-catalog-impl"}
        if not is_elsewhere or (kind == "sql" and "uri" not in values):
            _refuse_unknown(values)
            values = {"type": "sql", "uri": f"{_SQLITE}catalog.db"} | values
        if (uri := values.get("uri", "")).startswith("sqlite:"):
            values = {"warehouse": "lake"} | values | {"uri": _sqlite_uri(uri, info)}
        # For other catalogs, `warehouse` can be a name.
        is_place = kind == "sql" or uri.startswith(("sqlite", "postgres"))
        if (place := values.get("warehouse")) and (is_place or "://" in place):
            values["warehouse"] = _location(place, info)
        return {**named, "properties": values}

    @property
    def kind(self) -> str | None:
        """None if only PyIceberg's own configuration tells."""
        scheme = re.match("[a-z]*", self.properties.get("uri", ""))
        guesses = {"http": "rest", "https": "rest", "sqlite": "sql", "postgresql": "sql"}
        return self.properties.get("type") or guesses.get(scheme[0] if scheme else "")

    @property
    def sqlite_file(self) -> Path | None:
        uri = self.properties.get("uri", "")
        return (
            Path(uri.removeprefix(_SQLITE).partition("?")[0]) if uri.startswith(_SQLITE) else None
        )

    def without_credentials(self, key: str) -> str:
        """A property that may be a URI, less its user, its password and its query."""
        # SQLAlchemy takes a `/` in a password.
        text = re.sub(r"//([^/:]*:[^@]*)?[^/]*@", "//", self.properties.get(key, ""))
        return text.partition("?")[0]

    @property
    def place(self) -> str:
        """Equal for two configurations with one catalog. It holds no credentials."""
        uri = self.without_credentials("uri")
        where = (self.properties.get(key, "") for key in ("warehouse", "glue.id", "glue.region"))
        return " ".join(filter(None, ["iceberg", self.catalog, uri, *where]))


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`s3: {region: x}` is `s3.region: x`. Only `auth` has keys of its own in PyIceberg."""
    for key, value in values.items():
        if isinstance(value, list):
            raise ValueError(f"`{prefix}{key}` takes one value, not a list.")
        if not isinstance(value, Mapping):
            yield prefix + key, str(value).strip()
        elif prefix + key == "auth":
            yield key, value
        else:
            yield from _flat(value, f"{prefix}{key}.")


def _refuse_unknown(values: Mapping[str, Any]) -> None:
    """With `url` for `uri`, the tables would quietly go to the embedded catalog."""
    for key in values:
        if "." not in key and key not in ("type", "warehouse", "py-io-impl"):
            raise ValueError(
                f"`{key}` is no setting of the embedded catalog. For another, set `type` or `uri`."
            )


def _sqlite_uri(uri: str, info: ValidationInfo) -> str:
    file, mark, options = uri.removeprefix(_SQLITE).partition("?")
    if not uri.startswith(_SQLITE) or file in ("", ":memory:"):
        raise ValueError(f"`uri` must name a file, as in {_SQLITE}catalog.db.")
    return _SQLITE + _path(file, info) + mark + options


def _location(place: str, info: ValidationInfo) -> str:
    scheme, is_uri, rest = place.partition("://")
    if not is_uri:
        return f"file://{_path(place.removeprefix('file:'), info)}"
    if scheme not in _SCHEMES:
        raise ValueError(f"`warehouse` must be a path, or start with one of {', '.join(_SCHEMES)}.")
    if scheme == "file" and not rest.startswith("/"):
        raise ValueError("`warehouse` needs three slashes, as in file:///data/lake, or a path.")
    if "?" in rest or (scheme != "file" and ":" in rest.rpartition("@")[0]):
        raise ValueError(
            "`warehouse` stands in every table's metadata, so it takes no credentials or options. "
            "Set keys such as s3.access-key-id and s3.endpoint beside it."
        )
    return place


def _path(text: str, info: ValidationInfo) -> str:
    path = str(beside_file(Path(text), info))
    if re.search("[?#]", path):
        raise ValueError(f"Iceberg cannot use {path}, as a location is a URI. Avoid ? and # in it.")
    return path
