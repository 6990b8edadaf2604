//! The pieces of a stored row: the reverse of `sstable::row`.

use crate::cursor::put_vint;
use crate::sstable::row::{Deletion, Layout, Life, NEVER, flags};

/// Nearly every length and count fits one byte.
#[inline(always)]
pub fn put_count(out: &mut Vec<u8>, count: usize) {
    if count < 0x80 {
        out.push(count as u8);
    } else {
        put_vint(out, count as u64);
    }
}

#[inline(always)]
pub fn put_sized(out: &mut Vec<u8>, value: &[u8], width: Option<usize>) {
    if width.is_none() {
        put_count(out, value.len());
    }
    out.extend_from_slice(value);
}

#[inline]
fn put_timestamp(out: &mut Vec<u8>, layout: &Layout, timestamp: i64) {
    put_count(out, timestamp.wrapping_sub(layout.min_timestamp) as usize);
}

fn put_local_time(out: &mut Vec<u8>, layout: &Layout, time: u32) {
    put_count(out, time.wrapping_sub(layout.min_local_time) as usize);
}

fn put_ttl(out: &mut Vec<u8>, layout: &Layout, ttl: i32) {
    put_count(out, (ttl - layout.min_ttl) as usize);
}

/// Returns the row flags that announce it.
#[inline]
pub fn put_liveness(out: &mut Vec<u8>, layout: &Layout, life: Life) -> u8 {
    put_timestamp(out, layout, life.timestamp);
    if life.ttl == 0 {
        return flags::TIMESTAMP;
    }
    put_ttl(out, layout, life.ttl);
    put_local_time(out, layout, life.ends_at);
    flags::TIMESTAMP | flags::TTL
}

pub fn put_collection_deletion(out: &mut Vec<u8>, layout: &Layout, deletion: Deletion) {
    put_timestamp(out, layout, deletion.timestamp);
    put_local_time(out, layout, deletion.local_time);
}

/// A cell's flags and those of its times that differ from the row's.
#[inline(always)]
pub fn put_cell_head(out: &mut Vec<u8>, layout: &Layout, row: Life, cell: Life, is_empty: bool) {
    let same_timestamp = cell.timestamp == row.timestamp;
    let same_ttl = cell.ttl != 0 && cell.ttl == row.ttl;
    let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
    out.push(
        flag(flags::DELETED, cell.is_tombstone())
            | flag(flags::EXPIRING, cell.ttl != 0)
            | flag(flags::EMPTY, is_empty)
            | flag(flags::ROW_TIMESTAMP, same_timestamp)
            | flag(flags::ROW_TTL, same_ttl),
    );
    if !same_timestamp {
        put_timestamp(out, layout, cell.timestamp);
    }
    if cell.ends_at != NEVER && !same_ttl {
        put_local_time(out, layout, cell.ends_at);
        if cell.ttl != 0 {
            put_ttl(out, layout, cell.ttl);
        }
    }
}

pub struct NewCell<'a> {
    pub life: Life,
    pub path: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub width: Option<usize>,
}

#[inline(always)]
pub fn put_cell(out: &mut Vec<u8>, layout: &Layout, row: Life, cell: NewCell) {
    put_cell_head(out, layout, row, cell.life, cell.value.is_empty());
    if let Some(path) = cell.path {
        put_sized(out, path, None);
    }
    if !cell.value.is_empty() {
        put_sized(out, cell.value, cell.width);
    }
}

/// Says which of the header's columns a row has. Returns the row flag for "all of them".
#[inline]
pub fn put_presence(out: &mut Vec<u8>, total: usize, has: impl Fn(usize) -> bool) -> u8 {
    let lacking = || (0..total).filter(|&index| !has(index));
    let missing = lacking().count();
    if missing == 0 {
        return flags::ALL_COLUMNS;
    }
    if total < 64 {
        put_vint(out, lacking().map(|index| 1 << index).sum());
    } else {
        put_count(out, missing);
        let lists_present = total - missing < total / 2;
        for index in (0..total).filter(|&index| has(index) == lists_present) {
            put_count(out, index);
        }
    }
    0
}
