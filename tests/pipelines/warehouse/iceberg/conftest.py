import pyarrow as pa
import pytest


@pytest.fixture
def many_tasks(monkeypatch):
    """Gives a small table the tasks and the row groups of a large one."""
    monkeypatch.setattr("pipelines.warehouse.iceberg.files.ranges._SMALLEST_TASK", 1)
    monkeypatch.setattr("pipelines.warehouse.iceberg.files.ranges._WANTED_TASKS", 3)

    def small_groups(batches, *_):
        for batch in batches:
            yield from (pa.table(batch[n : n + 40]) for n in range(0, batch.num_rows, 40))

    monkeypatch.setattr("pipelines.warehouse.iceberg.files.writing.row_groups", small_groups)
