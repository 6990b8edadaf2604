//! The keys that one SSTable touches, as slices.

use arrow_array::ArrayRef;

use super::{BATCH_BYTES, BATCH_ROWS, PartitionColumns, builder};
use crate::error::Result;
use crate::sstable::row::{Cell, CellSink, Deletion, StoredColumn};
use crate::sstable::scanner::{Item, Scanner};
use crate::table::order;
use crate::value::decode::ColumnBuilder;
use crate::value::types::Type;

pub struct Changes {
    scanner: Scanner,
    /// Where the range deletion that is open began.
    range_start: Option<Vec<u8>>,
    output: SliceOutput,
}

struct SliceOutput {
    partition: PartitionColumns,
    from: ColumnBuilder,
    to: ColumnBuilder,
    rows: usize,
    bytes: usize,
}

impl SliceOutput {
    fn push(&mut self, at: &Scanner, from: &[u8], to: &[u8]) -> Result<()> {
        self.rows += 1;
        self.bytes += at.key.len() + from.len() + to.len();
        self.partition.push(at.rank, &at.key)?;
        self.from.push(Some(from))?;
        self.to.push(Some(to))
    }
}

impl Changes {
    pub fn new(scanner: Scanner) -> Self {
        let output = SliceOutput {
            partition: PartitionColumns::new(scanner.table.partitioner),
            from: builder(Type::Blob),
            to: builder(Type::Blob),
            rows: 0,
            bytes: 0,
        };
        Self {
            scanner,
            range_start: None,
            output,
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        while self.output.rows < BATCH_ROWS && self.output.bytes < BATCH_BYTES {
            if self.scanner.item != Item::End {
                self.step()?;
            } else if self.scanner.next_partition()? {
                self.begin_partition()?;
            } else {
                break;
            }
        }
        let output = &mut self.output;
        if output.rows == 0 {
            return Ok(None);
        }
        (output.rows, output.bytes) = (0, 0);
        let bounds = [&mut output.from, &mut output.to];
        output.partition.finish_with(bounds).map(Some)
    }

    fn begin_partition(&mut self) -> Result<()> {
        let scanner = &mut self.scanner;
        let mut statics = AnyCell(false);
        scanner.visit_cells(true, &mut statics)?;
        let touches_all = statics.0
            || scanner.partition_deletion.exists()
            || scanner.row.deletion.exists()
            || scanner.table.clustering.is_empty();
        if touches_all {
            self.output.push(scanner, order::FIRST, order::LAST)?;
            while scanner.item != Item::End {
                scanner.next_item(false)?;
            }
        } else if !scanner.table.statics.is_empty() {
            // Any row that comes or goes can end or start the static-only row.
            let row = order::STATIC_ROW;
            self.output.push(scanner, row, row)?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        self.scanner.next_item(true)?;
        let key = &self.scanner.clustering_key;
        match (self.scanner.item, &self.range_start) {
            (Item::Row, None) => self.output.push(&self.scanner, key, key)?,
            (Item::Marker { opens, .. }, None) if opens.exists() => {
                self.range_start = Some(key.clone());
            }
            (Item::Marker { opens, .. }, Some(start)) if !opens.exists() => {
                self.output.push(&self.scanner, start, key)?;
                self.range_start = None;
            }
            _ => {}
        }
        Ok(())
    }
}

struct AnyCell(bool);

impl CellSink for AnyCell {
    fn cell(&mut self, _: &StoredColumn, _: Cell) -> Result<()> {
        self.0 = true;
        Ok(())
    }

    fn collection_deletion(&mut self, _: &StoredColumn, deletion: Deletion) -> Result<()> {
        self.0 |= deletion.exists();
        Ok(())
    }
}
