//! From tokens and keys to positions in Data.db.

pub mod big;
pub mod bloom;
pub mod bti;
pub mod confirm;
pub mod pages;
pub mod trie;

use crate::error::Result;
use crate::sstable::row::{Deletion, Layout};
use crate::table::Table;
use crate::token::Token;

/// Where a partition lies in uncompressed Data.db.
pub struct Found {
    pub start: u64,
    pub end: u64,
    /// Where its row index is, if it is wide enough to have one.
    pub row_index: Option<u64>,
}

/// A run of rows within a wide partition.
pub struct Block {
    /// From the partition's start.
    pub offset: u64,
    /// The range deletion that is open where the block starts.
    pub open: Deletion,
    /// The clustering key of its first item, if the index holds it.
    pub first: Option<Vec<u8>>,
}

pub trait PartitionIndex: Send {
    /// The positions of consecutive partitions: the last with at most this token and the first
    /// with a greater one, where they exist, and perhaps a neighbour.
    fn around(&mut self, token: Token) -> Result<Vec<u64>>;

    /// The partition of this key. It may be another's, which its stored key then shows.
    fn find(&mut self, key: &[u8]) -> Result<Option<Found>>;

    /// Without a table, the blocks have no keys.
    fn blocks(
        &mut self,
        row_index: u64,
        table: Option<&Table>,
        layout: &Layout,
    ) -> Result<Vec<Block>>;
}
