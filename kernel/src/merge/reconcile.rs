//! The versions of one row to the row that Cassandra would return.

use std::cmp::{Ordering, Reverse};

use super::counter::Shards;
use crate::cursor::{Extent, put_element};
use crate::error::{Result, corrupt};
use crate::sstable::row::{
    Cell, CellSink, Deletion, EXPIRED_MARK, Life, NEVER, NO_TIMESTAMP, StoredColumn,
};
use crate::sstable::scanner::Scanner;
use crate::table::{Column, Table};
use crate::value::sort_key;
use crate::value::types::Type;

/// The source of bytes that were put together here, not read from a scanner.
const ASSEMBLED: usize = usize::MAX;

/// A column's value. For a collection, the newest timestamp and the latest end of its elements.
#[derive(Clone, Copy)]
pub struct Value {
    pub life: Life,
    source: usize,
    extent: Extent,
}

impl Value {
    const NULL: Self = Self {
        life: Life::NONE,
        source: ASSEMBLED,
        extent: Extent { start: 0, end: 0 },
    };
}

/// The times of everything that is live in a row.
#[derive(Clone, Copy)]
pub struct Times {
    pub written_at: i64,
    pub first_end: u32,
    pub last_end: u32,
}

impl Times {
    pub const NONE: Self = Self {
        written_at: NO_TIMESTAMP,
        first_end: NEVER,
        last_end: 0,
    };

    #[inline(always)]
    pub fn include(&mut self, life: Life) {
        self.written_at = self.written_at.max(life.timestamp);
        self.first_end = self.first_end.min(life.ends_at);
        self.last_end = self.last_end.max(life.ends_at);
    }
}

/// One version of a collection's element or of a counter.
struct Piece {
    source: usize,
    cell: Cell,
    order: Extent,
}

/// A column whose value is made from several cells.
struct Compound {
    slot: usize,
    column: Column,
    pieces: Vec<Piece>,
    deleted_at: i64,
}

pub struct MergedRow {
    is_static: bool,
    strict_liveness: bool,
    now: i64,
    values: Vec<Value>,
    compounds: Vec<Compound>,
    compound_of_slot: Vec<Option<usize>>,
    assembled: Vec<u8>,
    path_keys: Vec<u8>,
    shards: Shards,
    pub is_live: bool,
    pub times: Times,
}

impl MergedRow {
    pub fn new(table: &Table, is_static: bool, now: i64) -> Self {
        let columns = if is_static {
            &table.statics
        } else {
            &table.regulars
        };
        let (mut compounds, mut compound_of_slot) = (Vec::new(), Vec::new());
        for (slot, column) in columns.iter().enumerate() {
            let is_compound = column.multi_cell || matches!(column.cql_type, Type::Counter);
            compound_of_slot.push(is_compound.then_some(compounds.len()));
            if is_compound {
                compounds.push(Compound {
                    slot,
                    column: column.clone(),
                    pieces: Vec::new(),
                    deleted_at: NO_TIMESTAMP,
                });
            }
        }
        Self {
            is_static,
            strict_liveness: table.strict_liveness && !is_static,
            now,
            values: vec![Value::NULL; columns.len()],
            compounds,
            compound_of_slot,
            assembled: Vec::new(),
            path_keys: Vec::new(),
            shards: Shards::default(),
            is_live: false,
            times: Times::NONE,
        }
    }

    #[inline(always)]
    pub fn life(&self, slot: usize) -> Option<Life> {
        Some(self.values[slot].life).filter(|life| life.timestamp != NO_TIMESTAMP)
    }

    /// A column in its frozen form. The scanners must not have moved since `merge`.
    #[inline(always)]
    pub fn bytes<'a>(&'a self, slot: usize, scanners: &'a [Scanner]) -> Option<&'a [u8]> {
        let value = &self.values[slot];
        if value.life.timestamp == NO_TIMESTAMP {
            return None;
        }
        let source = scanners.get(value.source);
        Some(
            value
                .extent
                .of(source.map_or(&self.assembled, Scanner::bytes)),
        )
    }

    /// Copies the values out of the scanners, which may then move.
    pub fn detach(&mut self, scanners: &[Scanner]) {
        for value in &mut self.values {
            if let Some(scanner) = scanners.get(value.source) {
                let start = self.assembled.len();
                self.assembled
                    .extend_from_slice(value.extent.of(scanner.bytes()));
                let end = self.assembled.len();
                (value.source, value.extent) = (ASSEMBLED, Extent { start, end });
            }
        }
    }

    /// Merges the current rows of the given scanners, under a partition or range deletion.
    #[inline]
    pub fn merge(&mut self, scanners: &[Scanner], versions: &[usize], outer: i64) -> Result<()> {
        let (mut liveness, mut deletion, mut shadowable) = (Life::NONE, Deletion::NONE, false);
        for row in versions.iter().map(|&version| &scanners[version].row) {
            if liveness_order(row.liveness) > liveness_order(liveness) {
                liveness = row.liveness;
            }
            if row.deletion.timestamp != NO_TIMESTAMP && row.deletion > deletion {
                (deletion, shadowable) = (row.deletion, row.shadowable);
            }
        }
        let deleted_at = match shadowable && liveness.timestamp > deletion.timestamp {
            true => outer,
            false => outer.max(deletion.timestamp),
        };

        self.values.fill(Value::NULL);
        self.assembled.clear();
        // Replicas mostly hold the same bytes. Unless those count times from their file's own
        // minimums, a second copy has nothing to add.
        let mut plain: Option<&Scanner> = None;
        let mut is_plain_insert = !self.is_static;
        for &source in versions {
            if plain.is_some_and(|plain| plain.has_cells_of(&scanners[source])) {
                continue;
            }
            let is_static = self.is_static;
            let mut contest = Contest {
                row: self,
                scanners,
                source,
                deleted_at,
                saw_stored_times: false,
            };
            let visited = scanners[source].visit_cells(is_static, &mut contest);
            visited.map_err(|error| error.in_input(source))?;
            is_plain_insert &= !contest.saw_stored_times && scanners[source].row.liveness.ttl == 0;
            if !is_static && !contest.saw_stored_times {
                plain = Some(&scanners[source]);
            }
        }

        let has_liveness = liveness.keeps_row(deleted_at, self.now);
        let mut times = Times::NONE;
        // After a plain INSERT every cell lives as the row does, and there is nothing to look for.
        if !(has_liveness && liveness.ends_at == NEVER && is_plain_insert) {
            for value in &mut self.values {
                if !value.life.is_live(self.now) {
                    *value = Value::NULL;
                } else if value.life.timestamp != NO_TIMESTAMP {
                    times.include(value.life);
                }
            }
        }
        self.times = times;
        for index in 0..self.compounds.len() {
            if let Some(first) = self.compounds[index].pieces.first() {
                let source = first.source;
                let assembled = self.assemble(index, scanners);
                assembled.map_err(|error| error.in_input(source))?;
            }
            self.compounds[index].deleted_at = NO_TIMESTAMP;
        }
        self.is_live =
            has_liveness || (!self.strict_liveness && self.times.written_at != NO_TIMESTAMP);
        if has_liveness {
            self.times.include(liveness);
        }
        Ok(())
    }

    fn assemble(&mut self, index: usize, scanners: &[Scanner]) -> Result<()> {
        let compound = &mut self.compounds[index];
        let (pieces, cql_type) = (&mut compound.pieces, &compound.column.cql_type);
        pieces.retain(|piece| piece.cell.life.timestamp > compound.deleted_at);
        if !compound.column.multi_cell {
            // A deleted counter stays deleted, whatever the timestamps.
            if pieces.iter().any(|piece| piece.cell.life.is_tombstone()) {
                pieces.clear();
            }
        } else {
            keep_winners(pieces, cql_type, scanners, &mut self.path_keys)?;
            pieces.retain(|piece| piece.cell.life.is_live(self.now));
        }
        if pieces.is_empty() {
            return Ok(());
        }

        let out = &mut self.assembled;
        let start = out.len();
        let mut life = Life {
            ends_at: 0,
            ..Life::NONE
        };
        if matches!(cql_type, Type::List(_) | Type::Set(_) | Type::Map(..)) {
            out.extend((pieces.len() as i32).to_be_bytes());
        }
        let mut next_field = 0;
        for piece in pieces.drain(..) {
            self.times.include(piece.cell.life);
            life.timestamp = life.timestamp.max(piece.cell.life.timestamp);
            life.ends_at = life.ends_at.max(piece.cell.life.ends_at);
            let bytes = scanners[piece.source].bytes();
            let (path, value) = (piece.cell.path.of(bytes), piece.cell.value.of(bytes));
            match cql_type {
                Type::List(_) => put_element(out, Some(value)),
                Type::Set(_) => put_element(out, Some(path)),
                Type::Map(..) => {
                    put_element(out, Some(path));
                    put_element(out, Some(value));
                }
                Type::Struct(_) => {
                    let field = path.try_into().map(u16::from_be_bytes);
                    let field = field.map_err(|_| corrupt("a field has no valid position"))?;
                    (next_field..field).for_each(|_| put_element(out, None));
                    put_element(out, Some(value));
                    next_field = field.saturating_add(1);
                }
                _ => self.shards.add(value)?,
            }
        }
        if !compound.column.multi_cell {
            out.extend(self.shards.take_total().to_be_bytes());
        }
        self.values[compound.slot] = Value {
            life,
            source: ASSEMBLED,
            extent: Extent {
                start,
                end: out.len(),
            },
        };
        Ok(())
    }
}

/// Lets the cells of one version compete with those seen before.
struct Contest<'a> {
    row: &'a mut MergedRow,
    scanners: &'a [Scanner],
    source: usize,
    deleted_at: i64,
    saw_stored_times: bool,
}

impl CellSink for Contest<'_> {
    #[inline(always)]
    fn cell(&mut self, column: &StoredColumn, cell: Cell) -> Result<()> {
        self.saw_stored_times |= cell.stores_times;
        let Some(slot) = column.slot else {
            return Ok(());
        };
        if cell.life.timestamp <= self.deleted_at.max(column.dropped_at) {
            return Ok(());
        }
        let source = self.source;
        if let Some(compound) = self.row.compound_of_slot[slot] {
            self.row.compounds[compound].pieces.push(Piece {
                source,
                cell,
                order: Extent::default(),
            });
            return Ok(());
        }
        let held = &mut self.row.values[slot];
        let wins = match cell.life.timestamp.cmp(&held.life.timestamp) {
            Ordering::Equal => {
                let value = cell.value.of(self.scanners[source].bytes());
                let held_value = held.extent.of(self.scanners[held.source].bytes());
                (cell_order(cell.life), value) > (cell_order(held.life), held_value)
            }
            ordering => ordering.is_gt(),
        };
        if wins {
            *held = Value {
                life: cell.life,
                source,
                extent: cell.value,
            };
        }
        Ok(())
    }

    fn collection_deletion(&mut self, column: &StoredColumn, deletion: Deletion) -> Result<()> {
        self.saw_stored_times = true;
        if let Some(compound) = column.slot.and_then(|slot| self.row.compound_of_slot[slot]) {
            let deleted_at = &mut self.row.compounds[compound].deleted_at;
            *deleted_at = deletion.timestamp.max(*deleted_at);
        }
        Ok(())
    }
}

/// The greater cell wins; then the greater value. These are the rules of Cassandra 4.0 and later.
#[inline]
pub fn cell_order(life: Life) -> impl Ord {
    let ends = life.ends_at != NEVER;
    let ttl = Reverse(life.ttl);
    (life.timestamp, ends, life.is_tombstone(), life.ends_at, ttl)
}

#[inline]
pub fn liveness_order(life: Life) -> impl Ord {
    let (marked, expiring) = (life.ttl == EXPIRED_MARK, life.ttl != 0);
    let ttl = Reverse(life.ttl);
    (life.timestamp, marked, expiring, life.ends_at, ttl)
}

/// Leaves one version of each element, in the collection's order.
fn keep_winners(
    pieces: &mut Vec<Piece>,
    cql_type: &Type,
    scanners: &[Scanner],
    keys: &mut Vec<u8>,
) -> Result<()> {
    // One version is in order already, and so are copies of it.
    let first_version = pieces.chunk_by(|a, b| a.source == b.source).next();
    let count = first_version.map_or(0, <[Piece]>::len);
    let content = |piece: &Piece| {
        let (cell, bytes) = (&piece.cell, scanners[piece.source].bytes());
        (cell.life, cell.path.of(bytes), cell.value.of(bytes))
    };
    let (first, others) = pieces.split_at(count);
    let mut pairs = others.iter().zip(first.iter().cycle());
    if pairs.all(|(other, original)| content(other) == content(original)) {
        pieces.truncate(count);
        return Ok(());
    }
    let path_type = match cql_type {
        Type::Set(key) | Type::Map(key, _) => key,
        Type::List(_) => &Type::TimeUuid,
        _ => &Type::SmallInt,
    };
    keys.clear();
    for piece in pieces.iter_mut() {
        let path = piece.cell.path.of(scanners[piece.source].bytes());
        piece.order.start = keys.len();
        sort_key::component(path_type, Some(path), false, keys)?;
        piece.order.end = keys.len();
    }
    let strength = |piece: &Piece| {
        let value = piece.cell.value.of(scanners[piece.source].bytes());
        (cell_order(piece.cell.life), value)
    };
    pieces.sort_by(|a, b| {
        let by_path = a.order.of(keys).cmp(b.order.of(keys));
        by_path.then_with(|| strength(b).cmp(&strength(a)))
    });
    pieces.dedup_by(|later, first| later.order.of(keys) == first.order.of(keys));
    Ok(())
}
