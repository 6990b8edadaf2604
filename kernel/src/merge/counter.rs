//! Counters: a value is a set of shards, one for each node that has counted.

use crate::cursor::Cursor;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Remote and local shards date from before Cassandra 2.1.
    Remote,
    Local,
    Global,
}

pub struct Shard {
    pub id: [u8; 16],
    kind: Kind,
    pub clock: i64,
    pub count: i64,
}

#[derive(Default)]
pub struct Shards(pub Vec<Shard>);

impl Shards {
    pub fn add(&mut self, value: &[u8]) -> Result<()> {
        let mut cursor = Cursor::new(value);
        // The header lists the shards that are not remote. A negative count demotes local ones.
        let listed = cursor.u16()? as i16;
        let (header, _) = cursor
            .take(2 * usize::from(listed.unsigned_abs()))?
            .as_chunks::<2>();
        let mut header = header.iter().map(|e| u16::from_be_bytes(*e)).peekable();
        let mut index = 0;
        while !cursor.is_done() {
            let kind = match header.next_if(|entry| usize::from(entry & 0x7FFF) == index) {
                Some(0x8000..) => Kind::Global,
                Some(_) if listed > 0 => Kind::Local,
                _ => Kind::Remote,
            };
            self.0.push(Shard {
                id: cursor.array()?,
                kind,
                clock: cursor.i64()?,
                count: cursor.i64()?,
            });
            index += 1;
        }
        Ok(())
    }

    /// The counter's value, given every version added since the last call.
    pub fn take_total(&mut self) -> i64 {
        self.0.sort_unstable_by_key(|shard| {
            // Among remote shards a negative clock marks a merged one, which wins.
            let merged = shard.kind == Kind::Remote && shard.clock < 0;
            let clock = shard.clock.unsigned_abs();
            (shard.id, shard.kind, merged, clock, shard.count)
        });
        let mut total = 0i64;
        for versions in self.0.chunk_by(|a, b| a.id == b.id) {
            let counted = match versions[versions.len() - 1].kind {
                // Local shards are increments, not totals.
                Kind::Local => versions.partition_point(|shard| shard.kind < Kind::Local),
                _ => versions.len() - 1,
            };
            for shard in &versions[counted..] {
                total = total.wrapping_add(shard.count);
            }
        }
        self.0.clear();
        total
    }
}
