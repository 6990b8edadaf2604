//! What Statistics.db and Filter.db say about an SSTable's keys and cells.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::index::bloom;
use crate::sstable::row::{Cell, CellSink, Deletion, Life, NEVER, StoredColumn};
use crate::token::{murmur3, signed_word};

/// The sketch of the keys has 2^13 registers, as Cassandra's own must have to be merged with it.
const SKETCH_BITS: u32 = 13;
const DROP_TIME_STEP: u32 = 60;

#[derive(Clone, Copy)]
pub struct Bounds<T>(pub T, pub T);

impl<T: Ord + Copy> Bounds<T> {
    #[inline(always)]
    fn include(&mut self, value: T) {
        *self = Self(self.0.min(value), self.1.max(value));
    }
}

/// Counts by bucket. The last is for values above every limit.
pub struct Histogram {
    limits: Vec<u64>,
    pub counts: Vec<u64>,
}

impl Histogram {
    pub fn new(limits: Vec<u64>) -> Self {
        let counts = vec![0; limits.len() + 1];
        Self { limits, counts }
    }

    #[inline]
    fn add(&mut self, value: u64) {
        self.counts[self.limits.partition_point(|&limit| limit < value)] += 1;
    }
}

pub struct Tally {
    pub timestamps: Bounds<i64>,
    pub ends: Bounds<u32>,
    pub ttls: Bounds<i32>,
    pub rows: u64,
    pub columns_set: u64,
    pub partition_sizes: Histogram,
    pub partition_cells: Histogram,
    pub sketch: Vec<u8>,
    pub key_hashes: Vec<(i64, i64)>,
    drop_times: BTreeMap<u32, u64>,
    /// The latest drop time and its count, which is not in the map yet.
    streak: (u32, u64),
    cells: u64,
    last_slot: Option<usize>,
}

impl Tally {
    pub fn new(partition_sizes: Histogram, partition_cells: Histogram) -> Self {
        Self {
            timestamps: Bounds(i64::MAX, i64::MIN),
            ends: Bounds(NEVER, 0),
            ttls: Bounds(i32::MAX, 0),
            rows: 0,
            columns_set: 0,
            partition_sizes,
            partition_cells,
            sketch: vec![0; 1 << SKETCH_BITS],
            key_hashes: Vec::new(),
            drop_times: BTreeMap::new(),
            streak: (0, 0),
            cells: 0,
            last_slot: None,
        }
    }

    #[inline]
    pub fn partition(&mut self, key: &[u8], size: u64) {
        self.partition_sizes.add(size);
        self.partition_cells.add(std::mem::take(&mut self.cells));
        self.key_hashes.push(murmur3(key));
        let hash = murmur2(key);
        let zeros = (hash << SKETCH_BITS | 1 << (SKETCH_BITS - 1)).leading_zeros();
        let register = &mut self.sketch[(hash >> (64 - SKETCH_BITS)) as usize];
        *register = (zeros as u8 + 1).max(*register);
    }

    /// Comes before the row's cells.
    #[inline(always)]
    pub fn row(&mut self) {
        self.rows += 1;
        self.last_slot = None;
    }

    #[inline(always)]
    pub fn life(&mut self, life: Life) {
        self.ttls.include(life.ttl);
        self.time(life.timestamp, life.ends_at);
    }

    #[inline(always)]
    pub fn time(&mut self, timestamp: i64, ends_at: u32) {
        self.timestamps.include(timestamp);
        self.ends.include(ends_at);
        if ends_at != NEVER {
            if ends_at != self.streak.0 {
                self.end_streak();
            }
            self.streak = (ends_at, self.streak.1 + 1);
        }
    }

    fn end_streak(&mut self) {
        let (time, count) = std::mem::take(&mut self.streak);
        if count > 0 {
            let rounded = time.next_multiple_of(DROP_TIME_STEP);
            *self.drop_times.entry(rounded).or_default() += count;
        }
    }

    /// When tombstones and expiring cells end, to the minute, and how many do.
    pub fn drop_times(&mut self) -> Vec<(u32, u64)> {
        self.end_streak();
        std::mem::take(&mut self.drop_times).into_iter().collect()
    }

    pub fn bloom_filter(&self, hashes: i64, bits_per_key: usize) -> Vec<u8> {
        let mut filter = vec![0; (self.key_hashes.len() * bits_per_key / 64 + 1) * 8];
        let capacity = filter.len() as i64 * 8;
        for &hash in &self.key_hashes {
            for bit in bloom::bits(hash, hashes, capacity) {
                filter[(bit / 8) as usize] |= 1 << (bit % 8);
            }
        }
        filter
    }
}

impl CellSink for Tally {
    #[inline(always)]
    fn cell(&mut self, column: &StoredColumn, cell: Cell) -> Result<()> {
        self.cells += 1;
        self.columns_set += u64::from(self.last_slot != column.slot);
        self.last_slot = column.slot;
        self.life(cell.life);
        Ok(())
    }

    fn collection_deletion(&mut self, _: &StoredColumn, deletion: Deletion) -> Result<()> {
        self.time(deletion.timestamp, deletion.local_time);
        Ok(())
    }
}

/// MurmurHash64A with seed 0, and with Cassandra's sign-extended tail.
fn murmur2(key: &[u8]) -> u64 {
    const M: u64 = 0xc6a4_a793_5bd1_e995;
    let fold = |x: u64| x ^ x >> 47;
    let (words, tail) = key.as_chunks::<8>();
    let mut hash = M.wrapping_mul(key.len() as u64);
    for word in words {
        let mixed = fold(u64::from_le_bytes(*word).wrapping_mul(M)).wrapping_mul(M);
        hash = (hash ^ mixed).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash ^ signed_word(tail)).wrapping_mul(M);
    }
    fold(fold(hash).wrapping_mul(M))
}
