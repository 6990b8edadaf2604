from itertools import product
from random import Random

import pyarrow as pa
import pytest

from bulk_io.sstable import KeyIndex

BYTES = [b"", b"\0", b"a", b"ab", b"\xff"]


def as_table(keys):
    columns = dict(zip("tpc", zip(*keys, strict=True), strict=True))
    return pa.Table.from_batches(pa.table(columns).to_batches(7))


@pytest.mark.parametrize("tokens", [[-(2**63), -1, 0, 2**63 - 1], BYTES])
@pytest.mark.parametrize("arranged", [sorted, list])
def test_each_key_is_found_or_missed(tokens, arranged):
    random, every = Random(1), list(product(tokens, BYTES, BYTES))
    keys, sought = arranged(random.sample(every, 60)), arranged(random.choices(every, k=300))
    index = KeyIndex(as_table(keys))
    assert index.find(as_table(sought)).tolist() == [
        keys.index(key) if key in keys else -1 for key in sought
    ]
    assert [keys[number] for number in index.order().to_pylist()] == sorted(keys)
    assert not index.has_repeats()
    assert KeyIndex(as_table([*keys, keys[30]])).has_repeats()


def test_no_rows():
    keys = as_table([(1, b"p", b"c")])
    assert KeyIndex(keys[:0]).find(keys).tolist() == [-1]
    assert KeyIndex(keys).find(keys[:0]).tolist() == []
