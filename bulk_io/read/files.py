"""Fetching from a source's files: counted, and for indexes paged and cached."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from uuid import uuid4

from bulk_io._kernel import PAGE_SIZE
from bulk_io.errors import CorruptFileError
from bulk_io.read.kept import KeptFile
from bulk_io.sources.model import ByteFile

_FETCH_THREADS = 16
_CACHED_PAGES = (32 << 20) // PAGE_SIZE
_MOST_PAGES_AHEAD = (1 << 20) // PAGE_SIZE
_SMALL_FILE = 4 * PAGE_SIZE

_lock = threading.Lock()
# Each page with the length of the run that fetched it, least recently used first.
_pages: OrderedDict[tuple[str, str, int], tuple[bytes, int]] = OrderedDict()


@dataclass
class ReadCounters:
    bytes_fetched: int = 0
    data_bytes_fetched: int = 0
    """The part of `bytes_fetched` that came from Data.db."""
    requests: int = 0
    rows: int = 0


@dataclass(frozen=True)
class Fetcher:
    counters: ReadCounters = field(default_factory=ReadCounters)
    scope: str = field(default_factory=lambda: uuid4().hex)
    """Fetchers of one scope share cached pages. Names get reused, so a scope is one snapshot."""

    def read(self, file: ByteFile, offset: int, length: int, *, is_data: bool = False) -> bytes:
        if offset < 0 or length < 0 or offset + length > file.size:
            raise CorruptFileError(
                f"{file.location} is cut short, or its index is damaged: it has {file.size} "
                f"bytes, and {offset + length} are needed. Restore or repair the SSTable."
            )
        if length == 0:
            return b""
        if isinstance(file, KeptFile) and (kept := file.recall(offset, length)):
            return kept
        content = file.read(offset, length)
        with _lock:
            self.counters.requests += 1
            self.counters.bytes_fetched += length
            self.counters.data_bytes_fetched += length if is_data else 0
        return content


@dataclass(frozen=True)
class PagedFile:
    """A file read at scattered places. Reading ahead grows while the reads are consecutive."""

    file: ByteFile
    fetcher: Fetcher

    @property
    def size(self) -> int:
        return self.file.size

    def page(self, number: int) -> bytes:
        name = (self.fetcher.scope, self.file.location)
        with _lock:
            if (key := (*name, number)) in _pages:
                _pages.move_to_end(key)
                return _pages[key][0]
            _, previous_run = _pages.get((*name, number - 1), (b"", 0))
        first, run = number, min(previous_run + previous_run // 2 + 1, _MOST_PAGES_AHEAD)
        if self.size <= _SMALL_FILE:
            first, run = 0, _SMALL_FILE // PAGE_SIZE
        start = first * PAGE_SIZE
        content = self.fetcher.read(self.file, start, min(run * PAGE_SIZE, self.size - start))
        pages = [content[at : at + PAGE_SIZE] for at in range(0, len(content), PAGE_SIZE)]
        with _lock:
            for index, page in enumerate(pages, first):
                _pages[(*name, index)] = (page, run)
            while len(_pages) > _CACHED_PAGES:
                _pages.popitem(last=False)
        return pages[number - first] if number - first < len(pages) else b""

    def read(self, offset: int, length: int) -> bytes:
        if length > _SMALL_FILE or not 0 <= offset <= offset + length <= self.size:
            return self.fetcher.read(self.file, offset, length)
        numbers = range(offset // PAGE_SIZE, -(-(offset + length) // PAGE_SIZE))
        start = offset % PAGE_SIZE
        return b"".join(map(self.page, numbers))[start : start + length]


def fetch_pool() -> ThreadPoolExecutor:
    """Threads that wait on sources. Their jobs must not wait on other jobs of this pool."""
    return _pool_of(os.getpid())


@cache
def _pool_of(process_id: int) -> ThreadPoolExecutor:
    # Spark forks its workers, and threads do not survive a fork.
    return ThreadPoolExecutor(_FETCH_THREADS, thread_name_prefix=f"fetch-{process_id}")
