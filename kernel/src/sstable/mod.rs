//! One SSTable's Data.db, from stored chunks to partitions, rows and cells.

pub mod chunks;
pub mod row;
pub mod scanner;
pub mod window;
