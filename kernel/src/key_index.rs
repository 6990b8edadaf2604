//! Finds rows by their token, partition key and clustering key.

use arrow_array::{Array, BinaryArray, Int64Array};

/// A token is a number or bytes, and the other of the two is left blank. Comparing empty
/// slices instead of `None` makes everything here ten times as slow.
type Key<'a> = (i64, Option<&'a [u8]>, &'a [u8], &'a [u8]);

pub enum Tokens {
    Numbers(Int64Array),
    Bytes(BinaryArray),
}

/// The three columns of one batch of rows. They hold no nulls.
pub struct Keys {
    pub tokens: Tokens,
    pub partitions: BinaryArray,
    pub clusterings: BinaryArray,
}

impl Keys {
    #[inline(always)]
    fn at(&self, row: usize) -> Key<'_> {
        let (number, bytes) = match &self.tokens {
            Tokens::Numbers(tokens) => (tokens.value(row), None),
            Tokens::Bytes(tokens) => (0, Some(tokens.value(row))),
        };
        let partition = self.partitions.value(row);
        (number, bytes, partition, self.clusterings.value(row))
    }
}

/// A batch, and a row in it.
type Place = (u32, u32);

/// It is quickest where rows come in long runs that are in order, as those of a table do.
pub struct KeyIndex {
    batches: Vec<Keys>,
    /// How many rows stand before each batch.
    firsts: Vec<i64>,
    sorted: Vec<Place>,
}

impl KeyIndex {
    pub fn new(batches: Vec<Keys>) -> Self {
        let (mut firsts, mut sorted) = (Vec::new(), Vec::new());
        for (number, batch) in (0..).zip(&batches) {
            firsts.push(sorted.len() as i64);
            sorted.extend((0..batch.partitions.len() as u32).map(|row| (number, row)));
        }
        sorted.sort_by_key(|&place| key(&batches, place));
        Self {
            batches,
            firsts,
            sorted,
        }
    }

    pub fn has_repeats(&self) -> bool {
        let mut pairs = self.sorted.windows(2);
        pairs.any(|pair| self.key(pair[0]) == self.key(pair[1]))
    }

    /// The rows' numbers, in the order of their keys.
    pub fn order(&self) -> Int64Array {
        Int64Array::from_iter_values(self.sorted.iter().map(|&place| self.number(place)))
    }

    /// For each of these keys, the number of a row that has it, or -1.
    pub fn find(&self, sought: &Keys) -> Int64Array {
        let mut next = 0;
        let numbers = (0..sought.partitions.len()).map(|row| {
            let wanted = sought.at(row);
            let has_it = |at: usize| self.sorted.get(at).is_some_and(|&p| self.key(p) == wanted);
            if !has_it(next) {
                next = self.sorted.partition_point(|&p| self.key(p) < wanted);
                if !has_it(next) {
                    return -1;
                }
            }
            next += 1;
            self.number(self.sorted[next - 1])
        });
        Int64Array::from_iter_values(numbers)
    }

    #[inline(always)]
    fn key(&self, place: Place) -> Key<'_> {
        key(&self.batches, place)
    }

    fn number(&self, (batch, row): Place) -> i64 {
        self.firsts[batch as usize] + i64::from(row)
    }
}

#[inline(always)]
fn key(batches: &[Keys], (batch, row): Place) -> Key<'_> {
    batches[batch as usize].at(row as usize)
}
