//! The big format's index: Index.db lists every partition, and Summary.db samples Index.db.

use super::pages::Pages;
use super::{Block, Found, PartitionIndex};
use crate::cursor::Cursor;
use crate::error::{Result, corrupt};
use crate::sstable::row::{Deletion, Layout};
use crate::sstable::scanner::bound;
use crate::table::{Table, order};
use crate::token::{Partitioner, Rank, Token};

const SUMMARY_HEADER: u64 = 24;
const DISAGREEMENT: &str = "Summary.db and Index.db disagree";

pub struct BigIndex {
    pub partitioner: Partitioner,
    pub data_length: u64,
    pub index: Pages,
    /// Without it, Index.db is read from its start.
    pub summary: Option<Pages>,
    /// An entry at or before the last key asked for. Keys come in order, so it saves reading.
    pub resume_at: u64,
}

struct Entry {
    rank: Rank,
    is_past: bool,
    is_match: bool,
    position: u64,
    row_index: Option<u64>,
    next: u64,
}

impl BigIndex {
    /// The Index.db position and the rank of the last sampled key that is not past the goal.
    fn sample(&mut self, is_past: &impl Fn(&[u8]) -> bool) -> Result<Option<(u64, Rank)>> {
        let Some(summary) = &mut self.summary else {
            return Ok(None);
        };
        let (count, size) = summary.parse(4, |cursor| Ok((cursor.i32()?, cursor.i64()?)))?;
        let (count, mut found) = (u64::from(count as u32), None);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low + (high - low) / 2;
            // Unlike the rest of an SSTable, these numbers are little-endian.
            let (start, end) = summary.parse(SUMMARY_HEADER + 4 * middle, |cursor| {
                let mut offset = || cursor.array().map(|o| u64::from(u32::from_le_bytes(o)));
                let start = offset()?;
                let is_last = middle + 1 == count;
                Ok((start, if is_last { size as u64 } else { offset()? }))
            })?;
            let sample = summary.read(SUMMARY_HEADER + start, end.wrapping_sub(start))?;
            let sample = sample.split_last_chunk();
            let (key, position) = sample.ok_or_else(|| corrupt("a summary entry is cut short"))?;
            if is_past(key) {
                high = middle;
            } else {
                low = middle + 1;
                found = Some((u64::from_le_bytes(*position), self.partitioner.rank(key)));
            }
        }
        Ok(found)
    }

    fn entry(&mut self, at: u64, goal: &[u8], is_past: &impl Fn(&[u8]) -> bool) -> Result<Entry> {
        self.index.parse(at, |cursor| {
            let key = cursor.short_prefixed()?;
            let (position, row_index_size) = (cursor.vint()?, cursor.vint()?);
            let row_index = at + cursor.position as u64;
            Ok(Entry {
                rank: self.partitioner.rank(key),
                is_past: is_past(key),
                is_match: key == goal,
                position,
                row_index: (row_index_size > 0).then_some(row_index),
                next: row_index.saturating_add(row_index_size),
            })
        })
    }

    /// The entry after this one. The files have no checksums, but a damaged key falls out of order.
    fn successor(
        &mut self,
        entry: &Entry,
        goal: &[u8],
        is_past: &impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Entry>> {
        if entry.next == self.index.size {
            return match self.last_rank()? {
                Some(rank) if rank != entry.rank => Err(corrupt(DISAGREEMENT)),
                _ => Ok(None),
            };
        }
        let next = self.entry(entry.next, goal, is_past)?;
        if next.rank < entry.rank || next.position <= entry.position {
            return Err(corrupt("Index.db is out of order"));
        }
        Ok(Some(next))
    }

    /// Summary.db ends with the SSTable's first and last key.
    fn last_rank(&mut self) -> Result<Option<Rank>> {
        let Some(summary) = &mut self.summary else {
            return Ok(None);
        };
        let size = summary.parse(8, |cursor| cursor.i64())? as u64;
        summary.parse(SUMMARY_HEADER.saturating_add(size), |cursor| {
            let first_length = cursor.i32()? as u16;
            cursor.take(first_length.into())?;
            let last_length = cursor.i32()? as u16;
            let last = cursor.take(last_length.into())?;
            Ok(Some(self.partitioner.rank(last)))
        })
    }

    /// The last entry that is not past the goal, and the position of the first that is.
    fn seek(
        &mut self,
        goal: &[u8],
        is_past: impl Fn(&[u8]) -> bool,
    ) -> Result<(Option<Entry>, Option<u64>)> {
        let sample = self.sample(&is_past)?;
        let mut at = sample.map_or(0, |(at, _)| at);
        let resumes = self.resume_at > at && !self.entry(self.resume_at, goal, &is_past)?.is_past;
        if resumes {
            at = self.resume_at;
        }
        let mut entry = self.entry(at, goal, &is_past)?;
        if !resumes && sample.is_some_and(|(_, rank)| rank != entry.rank || entry.is_past) {
            return Err(corrupt(DISAGREEMENT));
        }
        let mut before = None;
        loop {
            let next = self.successor(&entry, goal, &is_past)?;
            if entry.is_past {
                return Ok((before, Some(entry.position)));
            }
            (self.resume_at, at) = (at, entry.next);
            before = Some(entry);
            match next {
                Some(next) => entry = next,
                None => return Ok((before, None)),
            }
        }
    }
}

impl PartitionIndex for BigIndex {
    fn around(&mut self, token: Token) -> Result<Vec<u64>> {
        let partitioner = self.partitioner;
        let (before, after) = self.seek(&[], |key| partitioner.token(key) > token)?;
        let before = before.map(|entry| entry.position);
        Ok(before.into_iter().chain(after).collect())
    }

    fn find(&mut self, key: &[u8]) -> Result<Option<Found>> {
        let partitioner = self.partitioner;
        let goal = (partitioner.rank(key), key);
        let (entry, after) = self.seek(key, |other| (partitioner.rank(other), other) > goal)?;
        Ok(entry.filter(|entry| entry.is_match).map(|entry| Found {
            start: entry.position,
            end: after.unwrap_or(self.data_length),
            row_index: entry.row_index,
        }))
    }

    fn blocks(
        &mut self,
        row_index: u64,
        table: Option<&Table>,
        layout: &Layout,
    ) -> Result<Vec<Block>> {
        let (count, mut at) = self.index.parse(row_index, |cursor| {
            cursor.vint()?; // the length of the partition's head
            Deletion::read(cursor, layout)?;
            Ok((cursor.vint()?, row_index + cursor.position as u64))
        })?;
        let (mut blocks, mut open) = (Vec::new(), Deletion::NONE);
        for _ in 0..count {
            let (block, open_at_end, length) = self.index.parse(at, |cursor| {
                let first = clustering_key(cursor, table, layout)?;
                clustering_key(cursor, None, layout)?; // the last item
                let offset = cursor.vint()?;
                cursor.vint()?; // the width
                let open_at_end = match cursor.u8()? {
                    0 => Deletion::NONE,
                    _ => Deletion::read(cursor, layout)?,
                };
                let block = Block {
                    offset,
                    open,
                    first,
                };
                Ok((block, open_at_end, cursor.position as u64))
            })?;
            blocks.push(block);
            (open, at) = (open_at_end, at + length);
        }
        Ok(blocks)
    }
}

fn clustering_key(
    cursor: &mut Cursor,
    table: Option<&Table>,
    layout: &Layout,
) -> Result<Option<Vec<u8>>> {
    let (count, close) = match cursor.u8()? {
        bound::ROW => (layout.clustering_widths.len(), order::ROW),
        kind if bound::is_after(kind) => (cursor.u16()?.into(), order::AFTER),
        _ => (cursor.u16()?.into(), order::BEFORE),
    };
    let (mut parts, mut key) = (Vec::new(), Vec::new());
    layout.clustering(cursor, count, &mut parts)?;
    let Some(table) = table else {
        return Ok(None);
    };
    let bytes = cursor.bytes();
    let parts = parts.iter().map(|part| part.map(|extent| extent.of(bytes)));
    table.clustering_key(parts, close, &mut key)?;
    Ok(Some(key))
}
