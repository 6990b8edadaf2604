//! Merged rows as Arrow columns.

use std::sync::Arc;

use arrow_array::ArrayRef;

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
    values: Vec<(Place, ColumnBuilder)>,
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
    pub fn new(table: Arc<Table>, projection: &Projection, now: i64) -> Self {
        let value = |&place: &Place| {
            let cql_type = &place.column(&table).cql_type;
            (
                place,
                ColumnBuilder::new(cql_type, projection.empty_as_null),
            )
        };
        let times = |places: &[Place], time_type: Type| {
            let builders = places.iter().map(|&p| (p, builder(time_type.clone())));
            builders.collect()
        };
        Self {
            values: projection.values.iter().map(value).collect(),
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
        let mut bytes = 0;
        for (place, builder) in &mut self.values {
            let value = match (*place, row) {
                (Place::Regular(slot), Some((_, row))) => row.bytes(slot, scanners),
                (Place::PartitionKey(index), _) => Some(self.key_parts[index].of(&self.key)),
                (Place::Clustering(index), Some((at, _))) => at.clustering_part(index),
                (Place::Static(slot), _) => statics.bytes(slot, scanners),
                (_, None) => None,
            };
            bytes += value.map_or(0, <[u8]>::len) + 4;
            if let Err(error) = builder.push(value) {
                let place = *place;
                return Err(self.refusal(error, place, row.map(|(at, _)| at)));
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
        if let Some(sync) = &mut self.sync {
            let (clustering_key, own, shared) = match row {
                Some((at, row)) => (&at.clustering_key[..], row.times, statics.times),
                None => (order::STATIC_ROW, statics.times, Times::NONE),
            };
            bytes += self.key.len() + clustering_key.len();
            sync.partition.push(self.rank, &self.key)?;
            sync.clustering_key.push(Some(clustering_key))?;
            sync.written_at
                .push_i64(Some(own.written_at.max(shared.written_at)));
            let next_end = Some(own.first_end.min(shared.first_end)).filter(|&end| end != NEVER);
            sync.expires_at.push_i64(next_end.map(i64::from));
            let has_statics = row.is_some() && statics.is_live;
            let whole = next_end == Some(own.last_end) && !has_statics;
            sync.expires_whole.push_bool(Some(whole));
        }
        self.rows += 1;
        self.bytes += bytes;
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
        let groups = [&mut self.values, &mut self.write_times, &mut self.ttls];
        let builders = groups.into_iter().flatten();
        let columns = builders.map(|(_, builder)| builder.finish());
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
