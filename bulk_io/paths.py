"""Paths as users type them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user. pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
