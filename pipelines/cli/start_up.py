"""Keeps small commands quick."""

import atexit
import gc
import sys
from importlib.abc import MetaPathFinder

_OBJECTS_OF_IMPORTS, _OBJECTS_BETWEEN_COLLECTIONS = 500_000, 50_000


def collect_seldom() -> None:
    """Collecting during the imports takes a fifth of their time, and frees nothing.

    So the first collection waits until they are over, and later ones keep a long run small.
    """

    def after_the_first(*_: object) -> None:
        gc.callbacks.remove(after_the_first)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(after_the_first)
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
