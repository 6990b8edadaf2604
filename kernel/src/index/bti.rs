//! The BTI format's index: Partitions.db is a trie of the shortest prefixes that tell keys apart,
//! and Rows.db holds a trie of blocks for each wide partition.

use super::pages::Pages;
use super::trie::Node;
use super::{Block, Found, PartitionIndex};
use crate::cursor::{put_vint, signed};
use crate::error::{Result, corrupt};
use crate::sstable::row::{Deletion, Layout};
use crate::table::Table;
use crate::token::{Partitioner, Token, murmur3};

const NEXT_COMPONENT: u8 = 0x40;
const END_OF_KEY: u8 = 0x38;
const AFTER_TOKEN: u8 = 0x60;
/// In Partitions.db: a byte of the key's hash precedes the position.
const HAS_HASH: u8 = 8;
/// In Rows.db: an open range deletion follows the offset.
const HAS_DELETION: u8 = 8;

pub struct BtiIndex {
    pub partitioner: Partitioner,
    pub data_length: u64,
    pub partitions: Pages,
    pub rows: Pages,
}

/// Where a walk along a key ended, and the nearest subtrees on either side.
struct Walk {
    before: Option<u64>,
    leaf: Option<Node>,
    after: Option<u64>,
}

struct Entry {
    hash: Option<u8>,
    position: u64,
    row_index: Option<u64>,
}

impl BtiIndex {
    fn walk(&mut self, path: &[u8]) -> Result<Walk> {
        let footer = self.partitions.size.saturating_sub(8);
        let mut at = self.partitions.parse(footer, |cursor| cursor.i64())? as u64;
        let (mut before, mut after, mut leaf) = (None, None, None);
        for step in path.iter().map(Some).chain([None]) {
            let node = Node::read(&mut self.partitions, at)?;
            if node.children.is_empty() {
                leaf = Some(node);
                break;
            }
            let children = &node.children;
            let lesser = children.partition_point(|(byte, _)| Some(byte) < step);
            let next = children.get(lesser).filter(|(byte, _)| Some(byte) == step);
            let greater = children.get(lesser + usize::from(next.is_some()));
            before = children[..lesser].last().map(|c| c.1).or(before);
            after = greater.map(|child| child.1).or(after);
            match next {
                Some(&(_, child)) => at = child,
                None => break,
            }
        }
        Ok(Walk {
            before,
            leaf,
            after,
        })
    }

    /// The Data.db position of a subtree's first or last partition.
    fn edge(&mut self, subtree: Option<u64>, last: bool) -> Result<Option<u64>> {
        let Some(mut at) = subtree else {
            return Ok(None);
        };
        loop {
            let node = Node::read(&mut self.partitions, at)?;
            let children = &node.children;
            match if last {
                children.last()
            } else {
                children.first()
            } {
                Some(&(_, child)) => at = child,
                None => return Ok(Some(self.entry(&node)?.position)),
            }
        }
    }

    fn entry(&mut self, leaf: &Node) -> Result<Entry> {
        let (hash, pointer) = self.partitions.parse(leaf.payload_at, |cursor| {
            let (hash, length) = match leaf.payload_bits {
                0 => return Err(corrupt("a leaf of the partition trie is empty")),
                bits @ HAS_HASH.. => (Some(cursor.u8()?), bits - HAS_HASH + 1),
                bits => (None, bits),
            };
            Ok((hash, signed(cursor.take(length.into())?) as i64))
        })?;
        // A negative pointer leads straight to Data.db, any other through Rows.db.
        let row_index = u64::try_from(pointer).ok();
        let position = match row_index {
            None => !pointer as u64,
            Some(at) => self.wide_partition(at)?.0,
        };
        Ok(Entry {
            hash,
            position,
            row_index,
        })
    }

    /// A wide partition's Data.db position and the root of its row trie.
    fn wide_partition(&mut self, at: u64) -> Result<(u64, u64)> {
        self.rows.parse(at, |cursor| {
            cursor.short_prefixed()?;
            let base = at + cursor.position as u64;
            let position = cursor.vint()?;
            Ok((position, base.wrapping_add_signed(cursor.signed_vint()?)))
        })
    }

    fn token_path(&self, (rank, rest): Token) -> Vec<u8> {
        let mut path = vec![NEXT_COMPONENT];
        match self.partitioner {
            Partitioner::Murmur3 => path.extend((rank as u64).to_be_bytes()),
            Partitioner::ByteOrdered => put_escaped(rest, &mut path),
            Partitioner::Random => put_natural(rank, &mut path),
        }
        path
    }
}

impl PartitionIndex for BtiIndex {
    fn around(&mut self, token: Token) -> Result<Vec<u64>> {
        let mut path = self.token_path(token);
        path.push(AFTER_TOKEN);
        let walk = self.walk(&path)?;
        let leaf = walk.leaf.map(|leaf| self.entry(&leaf)).transpose()?;
        let positions = [
            self.edge(walk.before, true)?,
            leaf.map(|entry| entry.position),
            self.edge(walk.after, false)?,
        ];
        Ok(positions.into_iter().flatten().collect())
    }

    fn find(&mut self, key: &[u8]) -> Result<Option<Found>> {
        let mut path = self.token_path(self.partitioner.token(key));
        path.push(NEXT_COMPONENT);
        put_escaped(key, &mut path);
        path.push(END_OF_KEY);
        let walk = self.walk(&path)?;
        let Some(leaf) = walk.leaf else {
            return Ok(None);
        };
        let entry = self.entry(&leaf)?;
        if entry.hash.is_some_and(|hash| hash != murmur3(key).1 as u8) {
            return Ok(None);
        }
        Ok(Some(Found {
            start: entry.position,
            end: self.edge(walk.after, false)?.unwrap_or(self.data_length),
            row_index: entry.row_index,
        }))
    }

    fn blocks(&mut self, row_index: u64, _: Option<&Table>, layout: &Layout) -> Result<Vec<Block>> {
        let mut pending = vec![self.wide_partition(row_index)?.1];
        let mut blocks = Vec::<Block>::new();
        while let Some(at) = pending.pop() {
            let node = Node::read(&mut self.rows, at)?;
            pending.extend(node.children.iter().rev().map(|child| child.1));
            if node.payload_bits == 0 && !node.children.is_empty() {
                continue;
            }
            let block = self.rows.parse(node.payload_at, |cursor| {
                let length = node.payload_bits & !HAS_DELETION;
                let offset = signed(cursor.take(length.into())?) as u64;
                let open = match node.payload_bits & HAS_DELETION {
                    0 => Deletion::NONE,
                    _ => Deletion::read(cursor, layout)?,
                };
                Ok(Block {
                    offset,
                    open,
                    first: None,
                })
            })?;
            if blocks.last().is_some_and(|b| b.offset >= block.offset) {
                return Err(corrupt("a row index is out of order"));
            }
            blocks.push(block);
        }
        // The last entry only marks the partition's end.
        blocks.pop();
        Ok(blocks)
    }
}

/// Bytes in the tries' comparable form: a run of n zeros is 00, n - 1 times FE, then FF.
fn put_escaped(bytes: &[u8], out: &mut Vec<u8>) {
    let mut in_zeros = false;
    for &byte in bytes {
        match (in_zeros, byte) {
            (true, 0) => out.push(0xFE),
            (true, _) => out.extend([0xFF, byte]),
            (false, _) => out.push(byte),
        }
        in_zeros = byte == 0;
    }
    out.push(if in_zeros { 0xFE } else { 0 });
}

/// A varint that is not negative, in the tries' comparable form.
fn put_natural(number: u128, out: &mut Vec<u8>) {
    let bits = 128 - number.leading_zeros() as usize;
    let bytes = number.to_be_bytes();
    if bits > 48 {
        let length = bits.div_ceil(8);
        out.push(0xFF);
        put_vint(out, length as u64 - 7);
        out.extend_from_slice(&bytes[16 - length..]);
    } else {
        // As many leading ones as bytes, then a zero.
        let (first, length) = (out.len(), bits / 7 + 1);
        out.extend_from_slice(&bytes[16 - length..]);
        out[first] |= !(0xFF >> length);
    }
}
