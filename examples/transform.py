"""A transform for shop.orders. In ringsync.yaml:

tables:
  - name: shop.orders
    transform: examples/transform.py:tidy_orders
"""

import pyarrow as pa
import pyarrow.compute as pc


def tidy_orders(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Leaves out test orders, and adds the day on which each order was placed."""
    is_test = pc.equal(batch["status"], "test").fill_null(False)
    batch = batch.filter(pc.invert(is_test))
    return batch.append_column("placed_on", batch["placed_at"].cast(pa.date32()))
