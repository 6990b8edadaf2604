//! Indexes have no checksums. These read from Data.db, which has, what an index says of it.

use crate::error::Result;
use crate::sstable::row::Deletion;
use crate::sstable::scanner::{Item, Part, Scanner, Span};
use crate::sstable::window::Window;

/// The partition key at the start of each span.
pub fn keys_at(window: &mut Window, spans: &[Span]) -> Result<Vec<Vec<u8>>> {
    let key_at = |span: &Span| {
        window.seek(span.start, span.end)?;
        window.parse(|cursor| Ok(cursor.short_prefixed()?.to_vec()))
    };
    spans.iter().map(key_at).collect()
}

pub struct Stop {
    pub position: u64,
    pub ends_partition: bool,
    /// The range deletion that is open there.
    pub open: Deletion,
}

/// Steps over the rows of the scanner's only span, until it or its first partition ends.
pub fn skip(scanner: &mut Scanner, span: Span) -> Result<Stop> {
    let mut open = Deletion::NONE;
    if let Part::Rows(at_start) = span.part {
        open = at_start;
    } else {
        scanner.next_partition()?;
    }
    let mut ends_partition = false;
    while !ends_partition && scanner.position() < span.end {
        scanner.next_item(false)?;
        match scanner.item {
            Item::Row => {}
            Item::Marker { opens, .. } => open = opens,
            Item::End => ends_partition = true,
        }
    }
    Ok(Stop {
        position: scanner.position(),
        ends_partition,
        open,
    })
}
