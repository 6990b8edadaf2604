"""The part of ringsync.yaml that only Dagster reads. docs/dagster.md describes every key."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, SecretStr, field_validator

from pipelines.config.types import Duration, Section, Share, Text


class DagsterConfig(Section):
    name: Text | None = None
    """Tells this cluster's assets, jobs, schedules and sensors from another's."""
    timezone: Text = "UTC"
    retries: Annotated[int, Field(ge=0)] = 2
    retry_delay: Duration = timedelta(seconds=30)
    busy_wait: Duration = timedelta(hours=1)
    """How long a launched run waits for a table that another run has."""
    on_backup_interval: Duration = timedelta(minutes=10)
    sensor_interval: Duration = timedelta(minutes=1)
    slices: Annotated[int, Field(ge=1, le=4096)] = 16
    verify_share: Share = 0.05
    """Of each table's tokens, compared with the source daily. 0% turns the check off."""
    webhook: SecretStr | None = None

    @field_validator("name")
    @classmethod
    def _one_word(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError("use a letter and then letters, digits and _, such as eu_west.")
        return name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str) -> str:
        try:
            ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{timezone!r} is not a time zone, such as Europe/Paris.") from None
        return timezone

    @field_validator("webhook")
    @classmethod
    def _web_address(cls, webhook: SecretStr | None) -> SecretStr | None:
        if webhook is None:
            return None
        if not re.fullmatch(r"https?://\S+", url := webhook.get_secret_value().strip()):
            raise ValueError("expected an address that starts with https:// or http://.")
        return SecretStr(url)
