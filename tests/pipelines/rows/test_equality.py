from random import Random

import pyarrow as pa
import pytest

from pipelines.rows.equality import differing

FLOATS = [0.0, -0.0, float("nan")]


def value(kind, random):
    if random.random() < 0.2:
        return None
    if pa.types.is_struct(kind):
        return {field.name: value(field.type, random) for field in kind}
    if pa.types.is_map(kind):
        keys = random.sample(FLOATS, random.randrange(3))
        return [(key, value(kind.item_type, random)) for key in keys]
    if pa.types.is_list(kind):
        return [value(kind.value_type, random) for _ in range(random.randrange(3))]
    return random.choice(FLOATS if pa.types.is_floating(kind) else ["", "a"])


@pytest.mark.parametrize(
    "kind",
    [
        pa.string(),
        pa.float32(),
        pa.list_(pa.list_(pa.string())),
        pa.map_(pa.float64(), pa.list_(pa.float64())),
        pa.list_(pa.struct({"a": pa.string(), "b": pa.struct({"c": pa.float64()})})),
    ],
    ids=str,
)
@pytest.mark.parametrize("changed", [0, 0.02, 1])
def test_values_differ_where_they_print_differently(kind, changed):
    random = Random(1)
    one = [value(kind, random) for _ in range(500)]
    other = [value(kind, random) if random.random() < changed else each for each in one]
    found = differing(pa.array(one[:3] + one, kind)[3:], pa.array(other * 2, kind)[:500])
    assert found.tolist() == [repr(a) != repr(b) for a, b in zip(one, other, strict=True)]
