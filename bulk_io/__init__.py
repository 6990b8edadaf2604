"""Cassandra in bulk: read and write SSTables as Arrow, without querying Cassandra's data.

bulk_io.read(source, "shop.orders")            a pyarrow.RecordBatchReader
bulk_io.lookup(source, "shop.orders", [1, 2])  the same, for some partitions
bulk_io.write(rows, sidecar, "shop.scores")    Arrow data into a table, as SSTables
bulk_io.spark.register(spark)                  the data source `cassandra_bulk`
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bulk_io import spark
    from bulk_io.api import lookup, read
    from bulk_io.write.api import write

__all__ = ["lookup", "read", "spark", "write"]

# Python binds a subpackage on its parent once, at its first import. Getting that over with here
# leaves the name to the function for good, whatever is imported later.
for _shadowed in ("read", "write"):
    import_module(f"{__name__}.{_shadowed}")
    globals().pop(_shadowed, None)


def __getattr__(name: str) -> Any:
    """Loads pyarrow, the kernel and Spark only when they are asked for."""
    if name == "spark":
        return import_module(f"{__name__}.spark")
    if name == "write":
        return import_module(f"{__name__}.write.api").write
    if name in __all__:
        return getattr(import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
