//! A row of which there is only one version, decoded straight into its columns with no merge.
//!
//! Most rows are such, since replicas mostly hold the same bytes. What cannot be done here is taken
//! back and left to `MergedRow`, which also words the errors.

use super::rows::Place;
use crate::cursor::{Cursor, Extent};
use crate::merge::reconcile::Times;
use crate::sstable::row::{NO_TIMESTAMP, StoredColumn, flags};
use crate::sstable::scanner::Scanner;
use crate::table::Table;
use crate::value::decode::ColumnBuilder;
use crate::value::types::Type;

/// How the regular columns of one SSTable reach the builders.
struct Plan {
    targets: Vec<Option<usize>>,
    /// Builders of columns that the SSTable lacks.
    absent: Vec<usize>,
    /// The latest drop of a column that the table has again.
    dropped_at: i64,
}

pub struct SoleVersion {
    /// One for each scanner.
    plans: Vec<Plan>,
    strict_liveness: bool,
    now: i64,
}

impl SoleVersion {
    /// None for counters and unfrozen user types, whose cells are not their values.
    pub fn new(table: &Table, places: &[Place], scanners: &[Scanner], now: i64) -> Option<Self> {
        let mut wanted = vec![None; table.regulars.len()];
        for (index, place) in places.iter().enumerate() {
            if let Place::Regular(slot) = *place
                && wanted[slot].replace(index).is_some()
            {
                return None;
            }
        }
        let plan = |scanner: &Scanner| {
            let (stored, mut left) = (&scanner.layout.regulars, wanted.clone());
            let kept = stored.iter().filter(|column| column.slot.is_some());
            let dropped_at = kept.map(|column| column.dropped_at).max();
            Plan {
                targets: stored.iter().map(|c| left[c.slot?].take()).collect(),
                absent: left.into_iter().flatten().collect(),
                dropped_at: dropped_at.unwrap_or(NO_TIMESTAMP),
            }
        };
        let is_assembled = table.regulars.iter().any(|column| match column.cql_type {
            Type::Struct(_) => column.multi_cell,
            Type::Counter => true,
            _ => false,
        });
        (!is_assembled).then(|| Self {
            plans: scanners.iter().map(plan).collect(),
            strict_liveness: table.strict_liveness,
            now,
        })
    }

    /// Adds a live row's regular columns to builders of `rows` rows, or leaves them as they were.
    #[inline(always)]
    pub fn push(
        &self,
        (scanners, versions): (&[Scanner], &[usize]),
        deleted_at: i64,
        builders: &mut [ColumnBuilder],
        rows: usize,
    ) -> Option<Times> {
        let (at, plan) = (&scanners[versions[0]], &self.plans[versions[0]]);
        let copies = || versions[1..].iter().map(|&copy| &scanners[copy]);
        if at.row.deletion.exists() || !copies().all(|copy| at.has_cells_of(copy)) {
            return None;
        }
        let mut decoder = Decoder {
            at,
            now: self.now,
            deleted_at,
            plain: None,
            times: Times::NONE,
            saw_stored_times: false,
        };
        let liveness = at.row.liveness;
        if liveness.keeps_row(deleted_at.max(plan.dropped_at), self.now) {
            decoder.times.include(liveness);
            decoder.plain = Some(match liveness.ttl {
                0 => flags::ROW_TIMESTAMP,
                _ => flags::ROW_TIMESTAMP | flags::ROW_TTL | flags::EXPIRING,
            });
        } else if liveness.timestamp != NO_TIMESTAMP || self.strict_liveness {
            return None;
        }
        // Equal bytes are equal times only if they count from the same minimums.
        let is_alike = |copy: &Scanner| copy.layout.minimums() == at.layout.minimums();
        if decoder.columns(&plan.targets, builders).is_none()
            || decoder.times.written_at == NO_TIMESTAMP
            || (decoder.saw_stored_times && !copies().all(is_alike))
        {
            for &target in plan.targets.iter().flatten() {
                builders[target].truncate(rows);
            }
            return None;
        }
        for &target in &plan.absent {
            builders[target].push_null();
        }
        Some(decoder.times)
    }
}

struct Decoder<'a> {
    at: &'a Scanner,
    now: i64,
    deleted_at: i64,
    /// The flags of a cell that lives as its live row does, and so needs no further look.
    plain: Option<u8>,
    times: Times,
    saw_stored_times: bool,
}

impl Decoder<'_> {
    #[inline(never)]
    fn columns(&mut self, targets: &[Option<usize>], builders: &mut [ColumnBuilder]) -> Option<()> {
        let (row, bytes, plain) = (&self.at.row, self.at.bytes(), self.plain);
        let mut cursor = Cursor::at(bytes, row.cells.start);
        let mut missing = match row.flags & flags::ALL_COLUMNS {
            0 if targets.len() >= 64 => return None,
            0 => cursor.vint().ok()?,
            _ => 0,
        };
        for (column, target) in self.at.layout.regulars.iter().zip(targets) {
            let builder = target.map(|target| &mut builders[target]);
            let is_missing = missing & 1 != 0;
            missing >>= 1;
            let value = if is_missing {
                None
            } else if column.multi_cell {
                cursor.position = self.elements(column, cursor.position, builder)?;
                continue;
            } else if Some(*bytes.get(cursor.position)?) == plain {
                cursor.position += 1;
                Some(cursor.value(column.width).ok()?)
            } else {
                let (end, cell) = self.judge(column, cursor.position, self.deleted_at)?;
                cursor.position = end;
                cell.map(|(_, value)| value)
            };
            match (builder, value) {
                (Some(builder), Some(value)) => builder.push_at(bytes, value).ok()?,
                (Some(builder), None) => builder.push_null(),
                (None, _) => {}
            }
        }
        (cursor.position == row.cells.end).then_some(())
    }

    /// Returns where the collection ends.
    #[inline(never)]
    fn elements(
        &mut self,
        column: &StoredColumn,
        start: usize,
        mut builder: Option<&mut ColumnBuilder>,
    ) -> Option<usize> {
        let (row, bytes) = (&self.at.row, self.at.bytes());
        let (mut cursor, mut deleted_at) = (Cursor::at(bytes, start), self.deleted_at);
        if row.flags & flags::COLLECTION_DELETIONS != 0 {
            self.saw_stored_times = true;
            deleted_at = deleted_at.max(self.at.layout.deletion(&mut cursor).ok()?.timestamp);
        }
        let plain = self.plain.filter(|_| row.liveness.timestamp > deleted_at);
        for _ in 0..cursor.vint().ok()? {
            let cell_flags = *bytes.get(cursor.position)?;
            let element = if Some(cell_flags & !flags::EMPTY) == plain {
                cursor.position += 1;
                let path = cursor.value(None).ok()?;
                match cell_flags & flags::EMPTY {
                    0 => Some((path, cursor.value(column.width).ok()?)),
                    _ => Some((path, Extent::default())),
                }
            } else {
                let (end, element) = self.judge(column, cursor.position, deleted_at)?;
                cursor.position = end;
                element
            };
            if let (Some(builder), Some((path, value))) = (&mut builder, element) {
                builder.push_element(bytes, path, value).ok()?;
            }
        }
        if let Some(builder) = builder {
            builder.end_elements().ok()?;
        }
        Some(cursor.position)
    }

    /// A cell that is not plain: where it ends and, if it is live, its path and value.
    #[inline(never)]
    fn judge(
        &mut self,
        column: &StoredColumn,
        start: usize,
        deleted_at: i64,
    ) -> Option<(usize, Option<(Extent, Extent)>)> {
        let (at, mut cursor) = (self.at, Cursor::at(self.at.bytes(), start));
        let cell = at.row.cell(&mut cursor, &at.layout, column).ok()?;
        self.saw_stored_times |= cell.stores_times;
        let is_live = column.slot.is_some()
            && cell.life.timestamp > deleted_at.max(column.dropped_at)
            && cell.life.is_live(self.now);
        if is_live {
            self.times.include(cell.life);
        }
        Some((cursor.position, is_live.then_some((cell.path, cell.value))))
    }
}
