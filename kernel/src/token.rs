//! Partition keys to their place on the ring.

use md5::{Digest, Md5};

#[derive(Clone, Copy, PartialEq)]
pub enum Partitioner {
    Murmur3,
    Random,
    ByteOrdered,
}

/// Partitions sort by this and then by key, under every partitioner.
pub type Rank = u128;

/// A token in comparable form. Only ByteOrdered needs more than the rank.
pub type Token<'a> = (Rank, &'a [u8]);

impl Partitioner {
    #[inline]
    pub fn rank(self, key: &[u8]) -> Rank {
        match self {
            Self::Murmur3 => {
                // The least token is reserved for the ring's edge.
                let token = match murmur3(key).0 {
                    i64::MIN => i64::MAX,
                    token => token,
                };
                (token as u64 ^ 1 << 63).into()
            }
            Self::Random => i128::from_be_bytes(Md5::digest(key).into()).unsigned_abs(),
            Self::ByteOrdered => {
                let mut prefix = [0; 16];
                let length = key.len().min(16);
                prefix[..length].copy_from_slice(&key[..length]);
                u128::from_be_bytes(prefix)
            }
        }
    }

    pub fn token(self, key: &[u8]) -> Token<'_> {
        let rest = if self == Self::ByteOrdered { key } else { &[] };
        (self.rank(key), rest)
    }
}

pub fn murmur3_token(rank: Rank) -> i64 {
    (rank as u64 ^ 1 << 63) as i64
}

/// MurmurHash3 x64-128 with seed 0. Cassandra sign-extends the tail bytes, so no crate fits.
#[inline]
pub fn murmur3(key: &[u8]) -> (i64, i64) {
    const C1: u64 = 0x87c3_7b91_1142_53d5;
    const C2: u64 = 0x4cf5_ad43_2745_937f;
    let scramble_low = |k: u64| k.wrapping_mul(C1).rotate_left(31).wrapping_mul(C2);
    let scramble_high = |k: u64| k.wrapping_mul(C2).rotate_left(33).wrapping_mul(C1);
    let round = |h: u64, other: u64, rotation: u32, offset: u64| {
        let mixed = h.rotate_left(rotation).wrapping_add(other);
        mixed.wrapping_mul(5).wrapping_add(offset)
    };
    let avalanche = |mut h: u64| {
        h = (h ^ h >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
        h = (h ^ h >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        h ^ h >> 33
    };

    let (mut low, mut high) = (0u64, 0u64);
    let (blocks, tail) = key.as_chunks::<16>();
    for block in blocks {
        let words = u128::from_le_bytes(*block);
        low = round(low ^ scramble_low(words as u64), high, 27, 0x52dc_e729);
        let upper = scramble_high((words >> 64) as u64);
        high = round(high ^ upper, low, 31, 0x3849_5ab5);
    }
    let (first, second) = tail.split_at(tail.len().min(8));
    let words = [signed_word(first), signed_word(second)];
    low ^= scramble_low(words[0]) ^ key.len() as u64;
    high ^= scramble_high(words[1]) ^ key.len() as u64;
    low = low.wrapping_add(high);
    high = high.wrapping_add(low);
    (low, high) = (avalanche(low), avalanche(high));
    low = low.wrapping_add(high);
    (low as i64, high.wrapping_add(low) as i64)
}

/// Up to eight bytes in little-endian order, where a negative byte inverts all above it.
#[inline(always)]
pub fn signed_word(bytes: &[u8]) -> u64 {
    let length = bytes.len();
    // Reads that overlap spare a loop.
    let word = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&low), Some(&high)) => {
            let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(half)));
            low | high << (8 * (length - 4))
        }
        _ if length == 0 => return 0,
        _ => {
            let at = |index: usize| u64::from(bytes[index]) << (8 * index);
            at(0) | at(length / 2) | at(length - 1)
        }
    };
    let mut inverted = (word & 0x8080_8080_8080_8080) << 1;
    for shift in [8, 16, 32] {
        inverted ^= inverted << shift;
    }
    word ^ inverted.wrapping_mul(0xFF)
}
