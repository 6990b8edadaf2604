//! An encoded row on its way through the sort. This form lives in memory and in spill files only.

use std::cmp::Ordering;

use crate::sstable::row::{Life, RowHead};
use crate::table::order;
use crate::token::Rank;

use super::Format;
use crate::cursor::Extent;

// Where the fields of the fixed head lie. The four byte strings follow it.
const ENDS: usize = 0;
const RANK: usize = 16;
const TIMESTAMP: usize = 32;
const TTL: usize = 40;
const FLAGS: usize = 44;
const HEAD: usize = 45;

#[derive(PartialEq)]
pub enum Kind {
    PartitionDeletion,
    Static,
    Row,
}

/// The fields of a record that is to be written.
pub struct Draft<'a> {
    pub rank: Rank,
    pub key: &'a [u8],
    /// The comparable form of the clustering.
    pub order: &'a [u8],
    pub clustering: &'a [u8],
    pub life: Life,
}

impl Draft<'_> {
    /// `put_cells` appends the cells and returns the row flags that describe them.
    #[inline(always)]
    pub fn put<E>(
        &self,
        out: &mut Vec<u8>,
        put_cells: impl FnOnce(&mut Vec<u8>) -> Result<u8, E>,
    ) -> Result<(), E> {
        let start = out.len();
        out.extend_from_slice(&[0; HEAD]);
        let mut ends = [0; 4];
        for (end, part) in ends.iter_mut().zip([self.key, self.order, self.clustering]) {
            out.extend_from_slice(part);
            *end = (out.len() - start) as u32;
        }
        let flags = put_cells(out)?;
        ends[3] = (out.len() - start) as u32;
        let head = &mut out[start..start + HEAD];
        head[ENDS..RANK].copy_from_slice(ends.map(u32::to_le_bytes).as_flattened());
        head[RANK..TIMESTAMP].copy_from_slice(&self.rank.to_le_bytes());
        head[TIMESTAMP..TTL].copy_from_slice(&self.life.timestamp.to_le_bytes());
        head[TTL..FLAGS].copy_from_slice(&self.life.ttl.to_le_bytes());
        head[FLAGS] = flags;
        Ok(())
    }
}

/// For a few bytes, a loop is quicker than the call of `memcmp`.
#[inline(always)]
fn compare_short(bytes: &[u8], other: &[u8]) -> Ordering {
    if bytes.len() > 12 {
        return bytes.cmp(other);
    }
    match bytes.iter().zip(other).find(|(byte, other)| byte != other) {
        Some((byte, other)) => byte.cmp(other),
        None => bytes.len().cmp(&other.len()),
    }
}

/// A view of the record with which the bytes begin.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    #[inline(always)]
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[at..at + N]);
        field
    }

    #[inline(always)]
    fn end(self, part: usize) -> usize {
        u32::from_le_bytes(self.field(ENDS + 4 * part)) as usize
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.0[..self.end(3)]
    }

    #[inline(always)]
    pub fn rank(self) -> Rank {
        Rank::from_le_bytes(self.field(RANK))
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        &self.0[HEAD..self.end(0)]
    }

    #[inline(always)]
    pub fn order(self) -> &'a [u8] {
        &self.0[self.end(0)..self.end(1)]
    }

    #[inline(always)]
    pub fn clustering(self) -> &'a [u8] {
        &self.0[self.end(1)..self.end(2)]
    }

    /// Equal records stand for the same row.
    #[inline(always)]
    pub fn compare(self, other: Self) -> Ordering {
        let by_token = self.rank().cmp(&other.rank());
        by_token
            .then_with(|| compare_short(self.key(), other.key()))
            .then_with(|| compare_short(self.order(), other.order()))
    }

    #[inline(always)]
    pub fn shares_partition(self, other: Self) -> bool {
        self.rank() == other.rank() && compare_short(self.key(), other.key()).is_eq()
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.order() {
            order::FIRST => Kind::PartitionDeletion,
            order::STATIC_ROW => Kind::Static,
            _ => Kind::Row,
        }
    }

    /// A partition deletion has its timestamp in the place of the liveness.
    #[inline(always)]
    pub fn head(self, format: &Format) -> RowHead {
        let timestamp = i64::from_le_bytes(self.field(TIMESTAMP));
        RowHead {
            liveness: format.life(timestamp, i32::from_le_bytes(self.field(TTL))),
            flags: self.0[FLAGS],
            cells: Extent {
                start: self.end(2),
                end: self.end(3),
            },
            ..RowHead::NONE
        }
    }
}
