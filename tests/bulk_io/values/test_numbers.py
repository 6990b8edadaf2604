from decimal import Decimal
from fractions import Fraction
from random import Random

import pyarrow as pa
import pytest

from bulk_io.values.numbers import are_plain_numbers, exact_numbers, with_numbers

CENTS = pa.decimal128(5, 2)


def test_text_becomes_the_same_number_or_null():
    texts = ["1.5", "1.500", "1E+2", "-0.01", "0E-50", "1E+3", "0.001", "", "1E+999999999", None]
    fitting = [Decimal(text) for text in texts[:5]]
    assert exact_numbers(pa.array(texts), CENTS).to_pylist() == fitting + [None] * 5


@pytest.mark.parametrize(
    "kind", [pa.int64(), CENTS, *(pa.decimal128(38, scale) for scale in (0, 9, 38))], ids=str
)
def test_digits_at_each_length_fit_as_they_do_in_python(kind):
    random, is_whole = Random(1), kind == pa.int64()

    def digits():
        count = random.choice([0, 1, 2, 3, 9, 18, 19, 29, 30, 38, 39, 50])
        return "".join(random.choices(random.choice(["0", "9", "0123456789"]), k=count))

    def exact(text):
        if not any(sign.isdigit() for sign in text):
            return None
        unscaled = Fraction(Decimal(text)) * (1 if is_whole else 10**kind.scale)
        fits = -(2**63) <= unscaled < 2**63 if is_whole else abs(unscaled) < 10**kind.precision
        return Decimal(text) if fits and unscaled.denominator == 1 else None

    texts = [
        random.choice(["", "-", "+"]) + digits() + random.choice(["", "." + digits()])
        for _ in range(2000)
    ]
    assert exact_numbers(pa.array(["x", *texts])[1:], kind).to_pylist() == list(map(exact, texts))


def test_which_numbers_are_plain():
    plain, others = (
        ["0", "-0", "10", "0.50", "-1.5"],
        ["", "-", "01", "1.", ".5", "+1", "1E3", "1.2.3"],
    )
    found = are_plain_numbers(pa.array([None, *plain, *others])).to_pylist()
    assert found == [None] + [True] * len(plain) + [False] * len(others)


def test_a_misfit_at_any_depth_marks_only_its_row():
    def kind(number):
        return pa.struct({"name": pa.string(), "m": pa.map_(number, pa.list_(number))})

    rows = [
        {"name": "before the slice", "m": [("9999", [])]},
        {"name": "1", "m": [("1", ["2.5", None]), ("3", None)]},
        {"name": "key", "m": [("1", []), ("0.001", [])]},
        None,
        {"name": "element", "m": [("1", ["2", "1000"])]},
        {"name": None, "m": [("4", ["5"])]},
        {"name": "", "m": None},
    ]
    numbers, misfits = with_numbers(pa.array(rows, kind(pa.string()))[1:], kind(CENTS))
    numbers.validate(full=True)
    assert numbers.type == kind(CENTS)
    assert misfits.tolist() == [False, True, False, True, False, False]
    assert numbers.to_pylist() == [
        {"name": "1", "m": [(1, [Decimal("2.5"), None]), (3, None)]},
        None,
        None,
        None,
        {"name": None, "m": [(4, [5])]},
        {"name": "", "m": None},
    ]


def test_zero_bytes_are_null_only_if_asked_and_never_as_a_map_key():
    maps = pa.array([[("1", "")], [("", "1")]], pa.map_(pa.string(), pa.string()))
    assert with_numbers(maps, pa.map_(CENTS, CENTS))[1].tolist() == [True, True]
    numbers, misfits = with_numbers(maps, pa.map_(CENTS, CENTS), empty_as_null=True)
    assert (numbers.to_pylist(), misfits.tolist()) == ([[(1, None)], None], [False, True])
