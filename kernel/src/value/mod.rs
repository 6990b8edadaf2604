//! Single CQL values: their types, their order, and their way to and from Arrow.

pub mod decode;
pub mod encode;
pub mod hashes;
pub mod json;
pub mod numbers;
pub mod plain_numbers;
pub mod sort_key;
pub mod types;

#[cfg(test)]
mod tests;
