//! Merged rows as Arrow columns.

use std::sync::Arc;

use arrow_array::ArrayRef;

use super::sole::SoleVersion;
use super::{BATCH_BYTES, PartitionColumns, builder};
use crate::cursor::Extent;
use crate::error::{Error, Result};
use crate::merge::reconcile::{MergedRow, Times};
use crate::sstable::row::NEVER;
use crate::sstable::scanner::Scanner;
use crate::table::{Column, Table, order};
use crate::token::Rank;
use crate::value::decode::ColumnBuilder;
use crate::value::types::Type;

#[derive(Clone, Copy)]
pub enum Place {
    PartitionKey(usize),
    Clustering(usize),
    Static(usize),
    Regular(usize),
}

impl Place {
    fn column(self, table: &Table) -> &Column {
        match self {
            Self::PartitionKey(index) => &table.partition_key[index],
            Self::Clustering(index) => &table.clustering[index],
            Self::Static(index) => &table.statics[index],
            Self::Regular(index) => &table.regulars[index],
        }
    }
}

/// The columns to return, in this order.
pub struct Projection {
    pub values: Vec<Place>,
    pub write_times: Vec<Place>,
    pub ttls: Vec<Place>,
    pub sync_columns: bool,
    pub empty_as_null: bool,
    pub batch_rows: usize,
}

struct SyncColumns {
    partition: PartitionColumns,
    clustering_key: ColumnBuilder,
    written_at: ColumnBuilder,
    expires_at: ColumnBuilder,
    expires_whole: ColumnBuilder,
}

pub struct RowOutput {
    table: Arc<Table>,
    now: i64,
    values: Vec<ColumnBuilder>,
    /// Which of `values` take keys and static columns, and which take regular ones.
    shared: Vec<(usize, Place)>,
    regulars: Vec<(usize, usize)>,
    sole: Option<SoleVersion>,
    write_times: Vec<(Place, ColumnBuilder)>,
    ttls: Vec<(Place, ColumnBuilder)>,
    sync: Option<SyncColumns>,
    rank: Rank,
    key: Vec<u8>,
    key_parts: Vec<Extent>,
    batch_rows: usize,
    rows: usize,
    bytes: usize,
}

impl RowOutput {
    pub fn new(table: Arc<Table>, projection: &Projection, scanners: &[Scanner], now: i64) -> Self {
        let value = |&place: &Place| {
            ColumnBuilder::new(&place.column(&table).cql_type, projection.empty_as_null)
        };
        let (mut shared, mut regulars) = (Vec::new(), Vec::new());
        for (index, &place) in projection.values.iter().enumerate() {
            match place {
                Place::Regular(slot) => regulars.push((index, slot)),
                _ => shared.push((index, place)),
            }
        }
        let wants_cell_times = !(projection.write_times.is_empty() && projection.ttls.is_empty());
        let times = |places: &[Place], time_type: Type| {
            let builders = places.iter().map(|&p| (p, builder(time_type.clone())));
            builders.collect()
        };
        Self {
            values: projection.values.iter().map(value).collect(),
            shared,
            regulars,
            sole: SoleVersion::new(&table, &projection.values, scanners, now)
                .filter(|_| !wants_cell_times),
            write_times: times(&projection.write_times, Type::BigInt),
            ttls: times(&projection.ttls, Type::Int),
            sync: projection.sync_columns.then(|| SyncColumns {
                partition: PartitionColumns::new(table.partitioner),
                clustering_key: builder(Type::Blob),
                written_at: builder(Type::BigInt),
                expires_at: builder(Type::BigInt),
                expires_whole: builder(Type::Boolean),
            }),
            table,
            now,
            rank: 0,
            key: Vec::new(),
            key_parts: Vec::new(),
            batch_rows: projection.batch_rows.max(1),
            rows: 0,
            bytes: 0,
        }
    }

    pub fn has_sync_columns(&self) -> bool {
        self.sync.is_some()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows >= self.batch_rows || self.bytes >= BATCH_BYTES
    }

    #[inline]
    pub fn begin_partition(&mut self, rank: Rank, key: &[u8]) -> Result<()> {
        self.rank = rank;
        self.key.clear();
        self.key.extend_from_slice(key);
        self.table.split_key(key, &mut self.key_parts)
    }

    /// Adds a row with a scanner that stands at it or, with none, the static-only row.
    #[inline]
    pub fn push(
        &mut self,
        scanners: &[Scanner],
        row: Option<(&Scanner, &MergedRow)>,
        statics: &MergedRow,
    ) -> Result<()> {
        let at = row.map(|(at, _)| at);
        self.push_shared(scanners, at, statics)?;
        for &(index, slot) in &self.regulars {
            let value = row.and_then(|(_, row)| row.bytes(slot, scanners));
            self.bytes += value.map_or(0, <[u8]>::len);
            if let Err(error) = self.values[index].push(value) {
                return Err(self.refusal(error, Place::Regular(slot), at));
            }
        }
        let life = |place: Place| match place {
            Place::Static(slot) => statics.life(slot),
            Place::Regular(slot) => row?.1.life(slot),
            _ => None,
        };
        for (place, builder) in &mut self.write_times {
            builder.push_i64(life(*place).map(|life| life.timestamp));
        }
        for (place, builder) in &mut self.ttls {
            let end = life(*place)
                .map(|life| life.ends_at)
                .filter(|&e| e != NEVER);
            let left = end.map(|end| (i64::from(end) - self.now).min(i32::MAX.into()));
            builder.push_i32(left.map(|left| left as i32));
        }
        self.end_row(row.map(|(at, row)| (at, row.times)), statics)
    }

    /// Adds the row at which these scanners stand, if it is live and needs no merge.
    #[inline(always)]
    pub fn push_sole(
        &mut self,
        versions: (&[Scanner], &[usize]),
        deleted_at: i64,
        statics: &MergedRow,
    ) -> Result<bool> {
        let Some(sole) = &self.sole else {
            return Ok(false);
        };
        let Some(times) = sole.push(versions, deleted_at, &mut self.values, self.rows) else {
            return Ok(false);
        };
        let at = &versions.0[versions.1[0]];
        if !self.regulars.is_empty() {
            self.bytes += at.row.cells.end - at.row.cells.start;
        }
        self.push_shared(versions.0, Some(at), statics)?;
        self.end_row(Some((at, times)), statics)?;
        Ok(true)
    }

    /// The keys and the static columns.
    #[inline(always)]
    fn push_shared(
        &mut self,
        scanners: &[Scanner],
        at: Option<&Scanner>,
        statics: &MergedRow,
    ) -> Result<()> {
        self.bytes += 4 * self.values.len();
        for &(index, place) in &self.shared {
            let value = match place {
                Place::PartitionKey(index) => Some(self.key_parts[index].of(&self.key)),
                Place::Clustering(index) => at.and_then(|at| at.clustering_part(index)),
                Place::Static(slot) => statics.bytes(slot, scanners),
                Place::Regular(_) => None,
            };
            self.bytes += value.map_or(0, <[u8]>::len);
            if let Err(error) = self.values[index].push(value) {
                return Err(self.refusal(error, place, at));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn end_row(&mut self, row: Option<(&Scanner, Times)>, statics: &MergedRow) -> Result<()> {
        self.rows += 1;
        match self.sync {
            Some(_) => self.push_sync_columns(row, statics),
            None => Ok(()),
        }
    }

    fn push_sync_columns(
        &mut self,
        row: Option<(&Scanner, Times)>,
        statics: &MergedRow,
    ) -> Result<()> {
        let Some(sync) = &mut self.sync else {
            return Ok(());
        };
        let (clustering_key, own, shared) = match row {
            Some((at, times)) => (&at.clustering_key[..], times, statics.times),
            None => (order::STATIC_ROW, statics.times, Times::NONE),
        };
        self.bytes += self.key.len() + clustering_key.len();
        sync.partition.push(self.rank, &self.key)?;
        sync.clustering_key.push(Some(clustering_key))?;
        sync.written_at
            .push_i64(Some(own.written_at.max(shared.written_at)));
        let next_end = Some(own.first_end.min(shared.first_end)).filter(|&end| end != NEVER);
        sync.expires_at.push_i64(next_end.map(i64::from));
        let has_statics = row.is_some() && statics.is_live;
        let whole = next_end == Some(own.last_end) && !has_statics;
        sync.expires_whole.push_bool(Some(whole));
        Ok(())
    }

    #[cold]
    fn refusal(&self, error: Error, place: Place, at: Option<&Scanner>) -> Error {
        let partition = self.key_parts.iter().map(|part| Some(part.of(&self.key)));
        let parts = partition.chain(at.into_iter().flat_map(Scanner::clustering));
        let key = parts.map(|part| part.map(<[u8]>::to_vec)).collect();
        error.at(&place.column(&self.table).name, key)
    }

    pub fn finish(&mut self) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let rows = self.rows;
        if rows == 0 {
            return Ok(None);
        }
        (self.rows, self.bytes) = (0, 0);
        let times = self.write_times.iter_mut().chain(&mut self.ttls);
        let builders = self
            .values
            .iter_mut()
            .chain(times.map(|(_, builder)| builder));
        let columns = builders.map(ColumnBuilder::finish);
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if let Some(sync) = &mut self.sync {
            columns.extend(sync.partition.finish_with([
                &mut sync.clustering_key,
                &mut sync.written_at,
                &mut sync.expires_at,
                &mut sync.expires_whole,
            ])?);
        }
        Ok(Some((rows, columns)))
    }
}
