"""The source that a configuration names."""

from __future__ import annotations

from bulk_io.sources.base import Source
from pipelines.config import SourceConfig


def source_for(config: SourceConfig) -> Source:
    return config.open()
