"""The hook that changes a table's batches."""

import os
import pickle
import subprocess
import sys
import uuid
from datetime import date

import pytest

from bulk_io.errors import UsageError
from pipelines.warehouse.model import Applied
from tests.support.loading import NOW, table
from tests.support.shared import ROOT

EXAMPLE = ROOT / "examples" / "transform.py"


def transform(tmp_path, body):
    file = tmp_path / "hook.py"
    file.write_text(f"import pyarrow as pa\ndef hook(batch):\n    {body}\n")
    return f"{file}:hook"


def test_the_example_adds_a_column_and_leaves_rows_out(plain_loader):
    def order(p, status, **more):
        return {"p": p, "c": 0, "status": status, "placed_at": 86_400_000 * p, **more}

    cql = table("status text, placed_at timestamp")
    orders = plain_loader(cql, transform=f"{EXAMPLE}:tidy_orders")
    orders.load([order(1, "paid"), order(2, None), order(3, "test", expires=NOW + 1)])
    assert orders.select("p, placed_on") == [(1, date(1970, 1, 2)), (2, date(1970, 1, 3))]

    # Once its status has expired, the row that was left out belongs in the table.
    assert orders.warehouse.outlook(orders.target, orders.ledger(), NOW + 1).has_expired_slices
    [due] = orders.warehouse.expired_slices(orders.target, NOW + 1)
    assert due["_token"].to_pylist() == [3]
    applied = orders.sync([order(1, "test"), order(3, None)], [(1, 0), (3, 0)], as_of=NOW + 1)

    assert applied == Applied(2, inserted=1, deleted=1)
    assert orders.select("p") == [(2,), (3,)]
    assert list(orders.warehouse.expired_slices(orders.target, NOW + 1)) == []


def test_rows_keep_their_keys_when_reordered_and_an_edit_reloads(local_loader, tmp_path):
    orders = local_loader(transform=transform(tmp_path, "return batch[::-1]"))
    preparation = pickle.loads(pickle.dumps(orders.warehouse.preparation(orders.target)))
    assert preparation.rows(orders.batch([(1, 0, "a"), (2, 0, "b")]))["p"].to_pylist() == [2, 1]
    orders.load([(1, 0, "a"), (2, 0, "b")])
    assert orders.select("p, _token") == [(1, 1), (2, 2)]
    transform(tmp_path, "return batch")
    assert orders.full_load_reason() == "the transform changed"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "raised ZeroDivisionError"),
        ("batch", "returned NoneType"),
        ("return batch.drop_columns(['_row'])", "must keep the column _row"),
        ("return pa.concat_batches([batch, batch])", "it cannot add rows"),
        ("return batch.append_column('n', pa.array([1] * len(batch)))", "n: the Arrow type null"),
        ("return batch.select(['_row', 'v' if len(batch) else 'p'])", "but for an empty batch"),
        ("return (", r"cannot be loaded \(SyntaxError"),
    ],
)
def test_a_faulty_transform_is_explained(local_loader, tmp_path, body, message):
    orders = local_loader(transform=transform(tmp_path, body))
    with pytest.raises(UsageError, match=rf"shop\.orders.*{message}"):
        orders.load([(1, 0, "a")])


def stamping(mark):
    return (
        "import pyarrow as pa\nfrom .marks import NAME\n"
        f"def hook(batch):\n    return batch.append_column(NAME, pa.repeat('{mark}', len(batch)))\n"
    )


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An importable package whose `__init__` takes `hook` from its module `hooks`."""
    folder = tmp_path / f"package_{uuid.uuid4().hex}"
    folder.mkdir()
    (folder / "__init__.py").write_text("from .hooks import hook\n")
    (folder / "marks.py").write_text("NAME = 'mark'\n")
    (folder / "hooks.py").write_text(stamping("old"))
    monkeypatch.syspath_prepend(tmp_path)
    return folder


@pytest.mark.parametrize("module", ["{}.hooks", "{}"])
def test_an_edited_module_runs_as_edited_in_the_same_process(local_loader, package, module):
    orders = local_loader(transform=f"{module.format(package.name)}:hook")
    orders.load([(1, 0, "a")])
    (package / "hooks.py").write_text(stamping("new"))
    assert orders.full_load_reason() == "the transform changed"
    orders.load([(1, 0, "a")])
    assert (orders.select("mark"), orders.full_load_reason()) == ([("new",)], None)


def test_an_executor_runs_the_code_of_the_digest_and_not_its_own_copy(local_loader, package):
    orders = local_loader(transform=f"{package.name}.hooks:hook")
    task = pickle.dumps((orders.warehouse.preparation(orders.target), orders.batch([(1, 0, "a")])))
    (package / "hooks.py").write_text(stamping("other"))
    script = "import pickle, sys; p, b = pickle.load(sys.stdin.buffer); print(p.rows(b)['mark'][0])"
    path = os.pathsep.join([str(package.parent), *sys.path])
    executor = subprocess.run(
        [sys.executable, "-c", script],
        input=task,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert executor.stdout == b"old\n", executor.stderr
