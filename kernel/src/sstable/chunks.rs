//! Checking and decompressing the chunks of Data.db.

use std::ops::Deref;

use crate::error::{Result, corrupt};

#[derive(Clone, Copy)]
pub enum Codec {
    /// An uncompressed file, whose checksums are in CRC.db.
    Plain,
    Noop,
    Lz4,
    Snappy,
    Deflate,
    Zstd,
}

#[derive(Clone, Copy)]
pub struct Chunking {
    pub codec: Codec,
    pub chunk_length: usize,
    /// A chunk of this stored length or more is not compressed.
    pub raw_from: usize,
    pub data_length: u64,
}

/// Consecutive chunks, as stored.
pub struct Run {
    pub first_chunk: u64,
    pub bytes: Box<dyn Deref<Target = [u8]> + Send>,
    /// Where each chunk ends in `bytes`.
    pub ends: Vec<usize>,
    /// For `Codec::Plain`. Other chunks end with their checksum.
    pub checksums: Vec<u32>,
}

/// Runs in file order, together holding at least the chunks that will be asked for.
pub type Runs = Box<dyn Iterator<Item = Result<Run>> + Send>;

pub struct ChunkReader {
    pub chunking: Chunking,
    runs: Runs,
    run: Option<Run>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl ChunkReader {
    pub fn new(chunking: Chunking, runs: Runs) -> Self {
        Self {
            chunking,
            runs,
            run: None,
            zstd: None,
        }
    }

    /// Fills `out`, which must have the chunk's length. Chunks are asked for in order.
    pub fn read(&mut self, chunk: u64, out: &mut [u8]) -> Result<()> {
        let run = loop {
            match &self.run {
                Some(run) if chunk < run.first_chunk + run.ends.len() as u64 => break run,
                _ => {
                    // Let go of the old buffer first, to keep within the memory budget.
                    self.run = None;
                    let next = self.runs.next();
                    self.run = Some(next.ok_or_else(|| corrupt("the file ends too early"))??);
                }
            }
        };
        let damaged = |fault: &str| corrupt(format!("chunk {chunk} {fault}"));
        let (stored, checksum) = run
            .stored(chunk, self.chunking.codec)
            .ok_or_else(|| damaged("has impossible bounds"))?;
        if crc32fast::hash(stored) != checksum {
            return Err(damaged("fails its checksum"));
        }
        let length = match self.chunking.codec {
            // A raw chunk may be padded.
            _ if stored.len() >= self.chunking.raw_from => copy(stored.get(..out.len()), out),
            Codec::Plain | Codec::Noop => copy(Some(stored), out),
            Codec::Lz4 => stored
                .get(4..)
                .and_then(|block| lz4_flex::block::decompress_into(block, out).ok()),
            Codec::Snappy => snap::raw::Decoder::new().decompress(stored, out).ok(),
            Codec::Deflate => {
                let mut inflater = flate2::Decompress::new(true);
                let status = inflater.decompress(stored, out, flate2::FlushDecompress::Finish);
                matches!(status, Ok(flate2::Status::StreamEnd))
                    .then(|| inflater.total_out() as usize)
            }
            Codec::Zstd => {
                let decompressor = self.zstd.get_or_insert_default();
                decompressor.decompress_to_buffer(stored, out).ok()
            }
        };
        if length == Some(out.len()) {
            Ok(())
        } else {
            Err(damaged("does not decompress to its length"))
        }
    }
}

impl Run {
    fn stored(&self, chunk: u64, codec: Codec) -> Option<(&[u8], u32)> {
        let index = chunk.checked_sub(self.first_chunk)? as usize;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let bytes = self.bytes.get(start..self.ends[index])?;
        if matches!(codec, Codec::Plain) {
            return Some((bytes, *self.checksums.get(index)?));
        }
        let (payload, checksum) = bytes.split_last_chunk()?;
        Some((payload, u32::from_be_bytes(*checksum)))
    }
}

fn copy(stored: Option<&[u8]>, out: &mut [u8]) -> Option<usize> {
    out.copy_from_slice(stored.filter(|stored| stored.len() == out.len())?);
    Some(out.len())
}
