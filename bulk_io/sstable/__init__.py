"""One SSTable's components. Sources and the reader both stand on this."""

from typing import TYPE_CHECKING

from bulk_io.lazy import public_names

if TYPE_CHECKING:
    from bulk_io.sstable.changes import SSTableInfo, changed_slices, describe, fingerprint
    from bulk_io.sstable.events import read_events
    from bulk_io.sstable.fetching import Fetcher, Traffic
    from bulk_io.sstable.fragments import Fragment, fragments_of
    from bulk_io.sstable.header import fit_header
    from bulk_io.sstable.key_index import KeyIndex
    from bulk_io.sstable.keys import (
        STATIC_ROW,
        WHOLE_PARTITION,
        kernel_edges,
        key_slices_schema,
        normalize_slices,
        partition_slices,
        range_numbers,
        ranges_with_keys,
        row_slices,
        token_of,
        token_type,
        token_value,
        within,
    )
    from bulk_io.sstable.model import SSTable
    from bulk_io.sstable.opened import OpenSSTable
    from bulk_io.sstable.statistics import NEVER, read_statistics
else:
    __getattr__ = public_names(__name__)
