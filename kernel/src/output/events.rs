//! One SSTable's content as it is stored: each write and deletion, unmerged and undecoded.

use arrow_array::ArrayRef;

use super::{BATCH_BYTES, BATCH_ROWS, PartitionColumns, builder};
use crate::cursor::{Extent, put_element};
use crate::error::Result;
use crate::merge::counter::Shards;
use crate::sstable::row::{
    Cell, CellSink, Deletion, EXPIRED_MARK, Life, NEVER, NO_TIMESTAMP, StoredColumn,
};
use crate::sstable::scanner::{Item, Scanner};
use crate::table::order;
use crate::value::decode::ColumnBuilder;
use crate::value::types::Type;

/// One end of what an event covers.
#[derive(Clone, Default)]
struct Bound {
    /// The partition key's columns and the clustering prefix, as one frozen tuple.
    key: Vec<u8>,
    clustering_key: Vec<u8>,
    length: usize,
}

#[derive(Clone, Copy)]
struct Event<'a> {
    kind: &'static str,
    life: Life,
    /// The column's number in the header, statics first.
    column: Option<usize>,
    path: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    /// A partition's size, or a counter shard's clock.
    number: Option<i64>,
}

impl Event<'_> {
    fn new(kind: &'static str, life: Life) -> Self {
        Self {
            kind,
            life,
            column: None,
            path: None,
            value: None,
            number: None,
        }
    }

    fn deletion(kind: &'static str, deletion: Deletion) -> Self {
        let life = Life {
            timestamp: deletion.timestamp,
            ttl: 0,
            ends_at: deletion.local_time,
        };
        Self::new(kind, life)
    }
}

pub struct Events {
    scanner: Scanner,
    range_start: Bound,
    output: EventOutput,
}

struct EventOutput {
    partition: PartitionColumns,
    /// From, to, key, end key, kind, path, value.
    binary: [ColumnBuilder; 7],
    /// Column, timestamp, TTL, local time, number, and the lengths of both clustering prefixes.
    numeric: [ColumnBuilder; 7],
    rows: usize,
    bytes: usize,
}

impl EventOutput {
    fn push(&mut self, at: &Scanner, (from, to): (&Bound, &Bound), event: Event) -> Result<()> {
        self.partition.push(at.rank, &at.key)?;
        let binary = [
            Some(&from.clustering_key[..]),
            Some(&to.clustering_key[..]),
            Some(&from.key[..]),
            Some(&to.key[..]).filter(|_| event.kind == "range_deletion"),
            Some(event.kind.as_bytes()),
            event.path,
            event.value,
        ];
        for (builder, value) in self.binary.iter_mut().zip(binary) {
            self.bytes += value.map_or(0, <[u8]>::len);
            builder.push(value)?;
        }
        let life = event.life;
        let numeric = [
            event.column.map(|column| column as i64),
            Some(life.timestamp).filter(|&time| time != NO_TIMESTAMP),
            (life.ttl != 0).then_some(life.ttl.into()),
            (life.ends_at != NEVER).then_some(life.ends_at.into()),
            event.number,
            Some(from.length as i64),
            Some(to.length as i64),
        ];
        for (builder, value) in self.numeric.iter_mut().zip(numeric) {
            builder.push_i64(value);
        }
        self.rows += 1;
        Ok(())
    }
}

impl Events {
    /// The scanner's table must list the header's own columns.
    pub fn new(scanner: Scanner) -> Self {
        let output = EventOutput {
            partition: PartitionColumns::new(scanner.table.partitioner),
            binary: std::array::from_fn(|_| builder(Type::Blob)),
            numeric: std::array::from_fn(|_| builder(Type::BigInt)),
            rows: 0,
            bytes: 0,
        };
        Self {
            scanner,
            range_start: Bound::default(),
            output,
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        while self.output.rows < BATCH_ROWS && self.output.bytes < BATCH_BYTES {
            if self.scanner.item != Item::End {
                self.step()?;
            } else if self.scanner.next_partition()? {
                let deletion = self.scanner.partition_deletion;
                if deletion.exists() {
                    self.push_for_partition(Event::deletion("partition_deletion", deletion))?;
                }
                self.push_row(true)?;
            } else {
                break;
            }
        }
        let output = &mut self.output;
        if output.rows == 0 {
            return Ok(None);
        }
        (output.rows, output.bytes) = (0, 0);
        let columns = output.binary.iter_mut().chain(&mut output.numeric);
        output.partition.finish_with(columns).map(Some)
    }

    fn step(&mut self) -> Result<()> {
        self.scanner.next_item(true)?;
        match self.scanner.item {
            Item::Row => self.push_row(false),
            Item::Marker { .. } => {
                let here = self.bound(None)?;
                if self.scanner.open.exists() {
                    let event = Event::deletion("range_deletion", self.scanner.open);
                    let range = (&self.range_start, &here);
                    self.output.push(&self.scanner, range, event)?;
                }
                self.range_start = here;
                Ok(())
            }
            Item::End => {
                let mut event = Event::new("partition", Life::NONE);
                let size = self.scanner.position() - self.scanner.partition_start;
                event.number = Some(size as i64);
                self.push_for_partition(event)
            }
        }
    }

    /// The current item or, given a clustering key, the partition alone under that key.
    fn bound(&self, instead: Option<&[u8]>) -> Result<Bound> {
        let scanner = &self.scanner;
        let mut parts = Vec::<Extent>::new();
        scanner.table.split_key(&scanner.key, &mut parts)?;
        let mut key = Vec::new();
        for part in parts {
            put_element(&mut key, Some(part.of(&scanner.key)));
        }
        let length = match instead {
            Some(_) => 0,
            None => scanner
                .clustering()
                .count()
                .min(scanner.table.clustering.len()),
        };
        for part in scanner.clustering().take(length) {
            put_element(&mut key, part);
        }
        let clustering_key = instead.unwrap_or(&scanner.clustering_key).to_vec();
        Ok(Bound {
            key,
            clustering_key,
            length,
        })
    }

    fn push_for_partition(&mut self, event: Event) -> Result<()> {
        let from = self.bound(Some(order::FIRST))?;
        let to = self.bound(Some(order::LAST))?;
        self.output.push(&self.scanner, (&from, &to), event)
    }

    fn push_row(&mut self, is_static: bool) -> Result<()> {
        let bound = self.bound(is_static.then_some(order::STATIC_ROW))?;
        let mut sink = RowEvents {
            scanner: &self.scanner,
            output: &mut self.output,
            bound: &bound,
            is_static,
        };
        let row = self.scanner.row;
        if row.deletion.exists() {
            sink.push(Event::deletion("row_deletion", row.deletion))?;
        }
        if row.liveness.ttl == EXPIRED_MARK {
            let mut life = row.liveness;
            life.ttl = 0;
            sink.push(Event::new("row_deletion", life))?;
        } else if row.liveness.timestamp != NO_TIMESTAMP {
            sink.push(Event::new("row", row.liveness))?;
        }
        self.scanner.visit_cells(is_static, &mut sink)
    }
}

struct RowEvents<'a> {
    scanner: &'a Scanner,
    output: &'a mut EventOutput,
    bound: &'a Bound,
    is_static: bool,
}

impl RowEvents<'_> {
    fn push(&mut self, event: Event) -> Result<()> {
        self.output
            .push(self.scanner, (self.bound, self.bound), event)
    }

    fn number(&self, column: &StoredColumn) -> Option<usize> {
        let statics = self.scanner.table.statics.len();
        Some(column.slot? + if self.is_static { 0 } else { statics })
    }
}

impl CellSink for RowEvents<'_> {
    fn cell(&mut self, column: &StoredColumn, cell: Cell) -> Result<()> {
        let (scanner, number) = (self.scanner, self.number(column));
        let mut event = Event::new("cell_deletion", cell.life);
        event.column = number;
        event.path = column.multi_cell.then(|| cell.path.of(scanner.bytes()));
        if !cell.life.is_tombstone() {
            let value = cell.value.of(scanner.bytes());
            (event.kind, event.value) = ("cell", Some(value));
            let mut columns = scanner.table.statics.iter().chain(&scanner.table.regulars);
            let stored = number.and_then(|number| columns.nth(number));
            if stored.is_some_and(|column| matches!(column.cql_type, Type::Counter)) {
                let mut shards = Shards::default();
                shards.add(value)?;
                return shards.0.iter().try_for_each(|shard| {
                    self.push(Event {
                        kind: "counter_shard",
                        path: Some(&shard.id),
                        value: Some(&shard.count.to_be_bytes()),
                        number: Some(shard.clock),
                        ..event
                    })
                });
            }
        }
        self.push(event)
    }

    fn collection_deletion(&mut self, column: &StoredColumn, deletion: Deletion) -> Result<()> {
        if !deletion.exists() {
            return Ok(());
        }
        let mut event = Event::deletion("collection_deletion", deletion);
        event.column = self.number(column);
        self.push(event)
    }
}
