"""CQL types as Arrow types. The kernel holds the table, since it builds the arrays."""

import pyarrow as pa

from bulk_io import _kernel
from bulk_io.schema.types import CqlType


def arrow_type(cql_type: CqlType) -> pa.DataType:
    return _kernel.arrow_type(cql_type)
