//! Sorting records by destination and key: in memory into runs, then by merging the runs.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::take;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::record::Record;
use super::rows::{Batch, Refusal, RowEncoder};
use crate::error::Result;
use crate::token::{Partitioner, Rank};

/// A merge holds one block of each run.
const BLOCK: usize = 128 << 10;

/// The ring's ranges, and for each the numbers of the SSTable series that get its rows.
pub struct Routes {
    pub partitioner: Partitioner,
    /// The last token of each range but the final one.
    pub ends: Vec<(Rank, Vec<u8>)>,
    pub destinations: Vec<Vec<u32>>,
}

impl Routes {
    #[inline]
    fn range_of(&self, record: Record) -> usize {
        let rank = record.rank();
        let has_key = self.partitioner == Partitioner::ByteOrdered;
        self.ends.partition_point(|(end, key)| {
            *end < rank || (has_key && *end == rank && key.as_slice() < record.key())
        })
    }
}

/// Enough of a record's place for most comparisons, so that sorting stays within the cache.
#[derive(Clone, Copy)]
struct Entry {
    destination: u32,
    offset: u32,
    rank: u64,
    order: u64,
}

pub struct Sorter {
    encoder: RowEncoder,
    routes: Routes,
    records: Vec<u8>,
    entries: Vec<Entry>,
    spare: Spare,
    pub rows_by_range: Vec<u64>,
}

/// The buffers of a run that has been spilled. Filling them again spares the page faults.
type Spare = Arc<Mutex<(Vec<u8>, Vec<Entry>)>>;

impl Sorter {
    pub fn new(encoder: RowEncoder, routes: Routes) -> Self {
        Self {
            encoder,
            rows_by_range: vec![0; routes.destinations.len()],
            routes,
            records: Vec::new(),
            entries: Vec::new(),
            spare: Spare::default(),
        }
    }

    /// Adds rows from `first` on while it holds under `limit` bytes. Returns the first row left.
    pub fn add(
        &mut self,
        batch: &Batch,
        first: usize,
        limit: usize,
    ) -> std::result::Result<usize, (Refusal, usize)> {
        let rank_shift = match self.routes.partitioner {
            Partitioner::Murmur3 => 0,
            _ => 64,
        };
        if self.records.is_empty()
            && let Ok(mut spare) = self.spare.lock()
        {
            (self.records, self.entries) = take(&mut *spare);
            self.records.clear();
            self.entries.clear();
        }
        // Offsets have 32 bits.
        let limit = limit.min(1 << 31);
        for row in first..batch.timestamps.len() {
            if self.records.len() + size_of_val(self.entries.as_slice()) > limit {
                return Ok(row);
            }
            let start = self.records.len();
            let encoded = self.encoder.put(batch, row, &mut self.records);
            encoded.map_err(|refusal| (refusal, row))?;
            let mut offset = start;
            while offset < self.records.len() {
                let record = Record(&self.records[offset..]);
                let range = self.routes.range_of(record);
                self.rows_by_range[range] += u64::from(offset == start);
                for &destination in &self.routes.destinations[range] {
                    self.entries.push(Entry {
                        destination,
                        offset: offset as u32,
                        rank: (record.rank() >> rank_shift) as u64,
                        order: order_hint(record.order()),
                    });
                }
                offset += record.bytes().len();
            }
        }
        Ok(batch.timestamps.len())
    }

    /// Hands over all that it holds.
    pub fn sort(&mut self) -> Run {
        self.encoder.forget();
        let records = take(&mut self.records);
        let mut entries = take(&mut self.entries);
        entries.sort_unstable_by_key(|e| {
            let place = u128::from(e.rank) << 64 | u128::from(e.order);
            (e.destination, place)
        });
        // Where the hints got a partition right, this is one pass over it.
        for partition in
            entries.chunk_by_mut(|a, b| (a.destination, a.rank) == (b.destination, b.rank))
        {
            partition.sort_unstable_by_key(|e| Record(&records[e.offset as usize..]).place());
        }
        Run {
            records,
            entries,
            next: 0,
            spare: self.spare.clone(),
        }
    }
}

/// The first clustering column's leading bytes, without the marker that all values share.
#[inline]
fn order_hint(order: &[u8]) -> u64 {
    let mut hint = [0; 8];
    for (byte, source) in hint.iter_mut().zip(&order[1..]) {
        *byte = *source;
    }
    u64::from_be_bytes(hint)
}

pub struct Run {
    records: Vec<u8>,
    entries: Vec<Entry>,
    next: usize,
    spare: Spare,
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Ok(mut spare) = self.spare.lock() {
            *spare = (take(&mut self.records), take(&mut self.entries));
        }
    }
}

impl Run {
    /// A destination's number, then some of its records.
    pub fn next_block(&mut self) -> Option<Vec<u8>> {
        let destination = self.entries.get(self.next)?.destination;
        let mut block = Vec::with_capacity(BLOCK + BLOCK / 8);
        block.extend(destination.to_le_bytes());
        while let Some(entry) = self.entries.get(self.next)
            && entry.destination == destination
            && block.len() < BLOCK
        {
            block.extend_from_slice(Record(&self.records[entry.offset as usize..]).bytes());
            self.next += 1;
        }
        Some(block)
    }
}

pub type Block = Box<dyn Deref<Target = [u8]> + Send>;
pub type Blocks = Box<dyn Iterator<Item = Result<Block>> + Send>;

struct Head {
    destination: u32,
    rank: Rank,
    block: Block,
    position: usize,
    rest: Blocks,
}

impl Head {
    #[inline]
    fn record(&self) -> Record<'_> {
        Record(&self.block[self.position..])
    }

    /// Whether there is a record at `position`, or else in a next block.
    #[inline]
    fn settle(&mut self) -> Result<bool> {
        if self.position == self.block.len() {
            let Some(block) = self.rest.next().transpose()? else {
                return Ok(false);
            };
            self.destination = block.first_chunk().map_or(0, |b| u32::from_le_bytes(*b));
            (self.block, self.position) = (block, size_of::<u32>());
        }
        self.rank = self.record().rank();
        Ok(true)
    }
}

impl Ord for Head {
    /// Reversed, so that the heap has the least on top.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let by_token = (other.destination, other.rank).cmp(&(self.destination, self.rank));
        by_token.then_with(|| other.record().place().cmp(&self.record().place()))
    }
}

impl PartialOrd for Head {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

pub struct MergedRuns(BinaryHeap<Head>);

impl MergedRuns {
    pub fn new(runs: impl Iterator<Item = Blocks>) -> Result<Self> {
        let mut heads = BinaryHeap::new();
        for rest in runs {
            let mut head = Head {
                destination: 0,
                rank: 0,
                block: Box::new(Vec::new()),
                position: 0,
                rest,
            };
            if head.settle()? {
                heads.push(head);
            }
        }
        Ok(Self(heads))
    }

    #[inline]
    pub fn peek(&self) -> Option<(u32, Record<'_>)> {
        self.0.peek().map(|head| (head.destination, head.record()))
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if let Some(mut head) = self.0.peek_mut() {
            head.position += head.record().bytes().len();
            if !head.settle()? {
                PeekMut::pop(head);
            }
        }
        Ok(())
    }
}
