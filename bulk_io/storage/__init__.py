"""The one place that opens a path or a URI."""

from typing import TYPE_CHECKING

from bulk_io.lazy import public_names

if TYPE_CHECKING:
    from bulk_io.storage.location import Location, user_path
    from bulk_io.storage.parquet import (
        PAGE_VERSION,
        ParquetFile,
        decoded_bytes,
        row_groups,
        write_parquet_files,
    )
else:
    __getattr__ = public_names(__name__)
