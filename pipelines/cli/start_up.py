"""Keeps small commands quick."""

import atexit
import gc
import sys
from importlib.abc import MetaPathFinder

_OBJECTS_OF_IMPORTS, _OBJECTS_BETWEEN_COLLECTIONS = 500_000, 50_000


def collect_seldom() -> None:
    """At Python's default, collections take a fifth of the imports' time, and free nothing."""
    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(lambda *_: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
    atexit.register(gc.freeze)  # The last collection would take as long as a small change does.


def spare_pandas() -> None:
    """pyarrow imports pandas, if that is installed, to ask whether a list is a Series.

    That takes longer than a small change does. Once it has not found pandas, it stops asking.
    """
    import pyarrow as pa

    class Refusing(MetaPathFinder):
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := Refusing())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)
