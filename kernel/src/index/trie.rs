//! The on-disk tries of the BTI format. A node's children lie before it in the file.

use super::pages::Pages;
use crate::cursor::{Cursor, unsigned};
use crate::error::{Result, corrupt};

pub struct Node {
    /// Each child's transition byte and position, in order.
    pub children: Vec<(u8, u64)>,
    /// Four bits whose meaning depends on the trie; zero without a payload.
    pub payload_bits: u8,
    pub payload_at: u64,
}

impl Node {
    pub fn read(file: &mut Pages, at: u64) -> Result<Self> {
        file.parse(at, |cursor| {
            let first = cursor.u8()?;
            let (kind, low) = (usize::from(first >> 4), first & 0x0F);
            let pointer_bits = [0, 0, 8, 0, 16, 8, 12, 16, 24, 40, 12, 16, 24, 32, 40, 64][kind];
            let mut payload_bits = low;
            let (transitions, distances) = match kind {
                0 => (Vec::new(), Vec::new()),
                // One child and no payload, so the low bits belong to the pointer.
                1 | 3 => {
                    let mut distance = u64::from(std::mem::take(&mut payload_bits));
                    if kind == 3 {
                        distance = distance << 8 | u64::from(cursor.u8()?);
                    }
                    (vec![cursor.u8()?], vec![distance])
                }
                // Listed transitions.
                2 | 4..=9 => {
                    let count = if kind < 5 { 1 } else { cursor.u8()?.into() };
                    let transitions = cursor.take(count)?.to_vec();
                    (transitions, pointers(cursor, count, pointer_bits)?)
                }
                // A run of transitions, in which a zero pointer is a gap.
                _ => {
                    let [start, more] = cursor.array()?;
                    let count = usize::from(more) + 1;
                    let transitions = (start..=u8::MAX).take(count).collect();
                    (transitions, pointers(cursor, count, pointer_bits)?)
                }
            };
            if !transitions.is_sorted_by(|a, b| a < b) {
                return Err(corrupt("a trie is out of order"));
            }
            let links = transitions.into_iter().zip(distances);
            let children = links.filter(|&(_, distance)| distance != 0);
            let children = children.map(|(byte, distance)| Some((byte, at.checked_sub(distance)?)));
            let children = children.collect::<Option<_>>();
            Ok(Self {
                children: children.ok_or_else(|| corrupt("a trie points outside its file"))?,
                payload_bits,
                payload_at: at + cursor.position as u64,
            })
        })
    }
}

fn pointers(cursor: &mut Cursor, count: usize, bits: usize) -> Result<Vec<u64>> {
    let bytes = cursor.take((count * bits).div_ceil(8))?;
    let pointer = |index: usize| {
        let (start, end) = (index * bits, (index + 1) * bits);
        let word = unsigned(&bytes[start / 8..end.div_ceil(8)]) >> (end % 8);
        word & (u64::MAX >> (64 - bits))
    };
    Ok((0..count).map(pointer).collect())
}
