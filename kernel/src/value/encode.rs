//! Arrow values to Cassandra's stored form: the reverse of `decode`.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::net::IpAddr;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time64NanosecondType, TimestampMillisecondType,
};
use arrow_array::{Array, ArrowPrimitiveType};

use super::numbers::{put_decimal, put_varint};
use super::sort_key;
use super::types::{NANOSECONDS_IN_DAY, Type};
use crate::cursor::{Extent, put_signed_vint, put_vint};
use crate::error::{Result, refused};

/// Appends the frozen form of a value that is not null. The array must be of `cql_type.arrow()`.
pub fn put_value(cql_type: &Type, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let text = || array.as_string::<i32>().value(row);
    match cql_type {
        Type::Blob | Type::Empty => out.extend_from_slice(array.as_binary::<i32>().value(row)),
        Type::Text => out.extend_from_slice(text().as_bytes()),
        Type::Varint | Type::Decimal | Type::Uuid | Type::TimeUuid | Type::Inet
            if text().is_empty() => {}
        Type::Varint => put_varint(text(), out)?,
        Type::Decimal => put_decimal(text(), out)?,
        Type::Uuid | Type::TimeUuid => {
            let id = uuid::Uuid::try_parse(text()).map_err(|_| refused("it is not a UUID"))?;
            if matches!(cql_type, Type::TimeUuid) && id.get_version_num() != 1 {
                return Err(refused("it is not a UUID of version 1"));
            }
            out.extend_from_slice(id.as_bytes());
        }
        Type::Inet => match text().parse() {
            Ok(IpAddr::V4(address)) => out.extend(address.octets()),
            Ok(IpAddr::V6(address)) => out.extend(address.octets()),
            Err(_) => return Err(refused("it is not an IP address")),
        },
        Type::Boolean => out.push(array.as_boolean().value(row).into()),
        Type::TinyInt => out.extend(number::<Int8Type>(array, row).to_be_bytes()),
        Type::SmallInt => out.extend(number::<Int16Type>(array, row).to_be_bytes()),
        Type::Int => out.extend(number::<Int32Type>(array, row).to_be_bytes()),
        Type::BigInt | Type::Counter => out.extend(number::<Int64Type>(array, row).to_be_bytes()),
        Type::Float => out.extend(number::<Float32Type>(array, row).to_be_bytes()),
        Type::Double => out.extend(number::<Float64Type>(array, row).to_be_bytes()),
        Type::Date => out.extend((number::<Date32Type>(array, row) ^ i32::MIN).to_be_bytes()),
        Type::Timestamp => {
            out.extend(number::<TimestampMillisecondType>(array, row).to_be_bytes());
        }
        Type::Time => match number::<Time64NanosecondType>(array, row) {
            time @ 0..NANOSECONDS_IN_DAY => out.extend(time.to_be_bytes()),
            _ => return Err(refused("the time is not within a day")),
        },
        Type::Duration => put_duration(array, row, out)?,
        Type::List(element) => {
            let list = array.as_list::<i32>();
            let items = items(list.value_offsets(), row);
            out.extend((items.len() as i32).to_be_bytes());
            for item in items {
                put_item(element, list.values(), item, out)?;
            }
        }
        Type::Set(element) => {
            let list = array.as_list::<i32>();
            let items = items(list.value_offsets(), row);
            put_sorted(&[(element, list.values())], items, out)?;
        }
        Type::Map(key, value) => {
            let map = array.as_map();
            let items = items(map.value_offsets(), row);
            put_sorted(&[(key, map.keys()), (value, map.values())], items, out)?;
        }
        Type::Vector(element, dimension) => {
            let list = array.as_list::<i32>();
            let items = items(list.value_offsets(), row);
            if items.len() != *dimension {
                let found = items.len();
                return Err(refused(format!("it has {found} of {dimension} elements")));
            }
            for item in items {
                let start = out.len();
                put_item(element, list.values(), item, out)?;
                let (end, length) = (out.len(), out.len() - start - 4);
                match element.width() {
                    None => put_vint(out, length as u64),
                    Some(width) if width == length => {}
                    Some(_) => return Err(refused("a vector cannot hold an empty value")),
                }
                // The length goes before the value, in place of the four bytes that are there.
                let prefix = out.len() - end;
                out[start + 4..].rotate_right(prefix);
                out.drain(start..start + 4);
            }
        }
        Type::Struct(fields) => {
            for ((_, field_type), column) in fields.iter().zip(array.as_struct().columns()) {
                if column.is_null(row) {
                    out.extend((-1i32).to_be_bytes());
                } else {
                    put_item(field_type, column, row, out)?;
                }
            }
        }
    }
    Ok(())
}

/// Appends the stored partition key of a row, given the key's columns.
pub fn put_partition_key<'a>(
    parts: impl ExactSizeIterator<Item = (&'a Type, &'a dyn Array)>,
    row: usize,
    out: &mut Vec<u8>,
) -> std::result::Result<(), (usize, crate::error::Error)> {
    let (start, composite) = (out.len(), parts.len() > 1);
    for (index, (cql_type, array)) in parts.enumerate() {
        let fail = |reason: &str| Err((index, refused(reason)));
        if array.is_null(row) {
            return fail("a key cannot be null");
        }
        let length_at = out.len();
        if composite {
            out.extend([0, 0]);
        }
        put_value(cql_type, array, row, out).map_err(|error| (index, error))?;
        if composite {
            let length = (out.len() - length_at - 2) as u16;
            out[length_at..length_at + 2].copy_from_slice(&length.to_be_bytes());
            out.push(0);
        }
        match out.len() - start {
            0 => return fail("a partition key cannot be empty"),
            0x1_0000.. => return fail("the key is over 65,535 bytes"),
            _ => {}
        }
    }
    Ok(())
}

fn number<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

fn items(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// One element, behind its length.
fn put_item(cql_type: &Type, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<()> {
    if array.is_null(row) {
        return Err(refused("a collection cannot hold null"));
    }
    let start = out.len();
    out.extend([0; 4]);
    put_value(cql_type, array, row, out)?;
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The comparable keys of one set or map, and for each entry where its key and its bytes lie.
type Sorting = (Vec<u8>, Vec<(Extent, Extent)>);

thread_local! {
    /// Buffers that are not in use. Nested values need several at once.
    static SPARE: RefCell<Vec<Sorting>> = const { RefCell::new(Vec::new()) };
}

/// A set or a map: in the order of its keys, each once. Of equal keys the last one counts.
fn put_sorted(parts: &[(&Type, &dyn Array)], items: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
    let (mut keys, mut entries) = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    keys.clear();
    entries.clear();
    let since = |start, buffer: &[u8]| Extent {
        start,
        end: buffer.len(),
    };
    let unsorted_start = out.len();
    for item in items {
        let (key_start, start) = (keys.len(), out.len());
        for (index, (part_type, array)) in parts.iter().enumerate() {
            put_item(part_type, *array, item, out)?;
            if index == 0 {
                sort_key::component(part_type, Some(&out[start + 4..]), false, &mut keys)?;
            }
        }
        entries.push((since(key_start, &keys), since(start, out)));
    }
    let unsorted = unsorted_start..out.len();
    entries.sort_unstable_by_key(|(key, entry)| (key.of(&keys), Reverse(entry.start)));
    entries.dedup_by_key(|(key, _)| key.of(&keys));
    out.extend((entries.len() as i32).to_be_bytes());
    for (_, entry) in &entries {
        out.extend_from_within(entry.start..entry.end);
    }
    out.drain(unsorted);
    SPARE.with_borrow_mut(|spare| spare.push((keys, entries)));
    Ok(())
}

fn put_duration(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let fields = array.as_struct().columns();
    if fields.iter().any(|field| field.is_null(row)) {
        return Err(refused("a part of the duration is null"));
    }
    let parts = [
        number::<Int32Type>(&fields[0], row).into(),
        number::<Int32Type>(&fields[1], row).into(),
        number::<Int64Type>(&fields[2], row),
    ];
    if parts.iter().any(|&part| part < 0) && parts.iter().any(|&part| part > 0) {
        return Err(refused("the parts of the duration differ in sign"));
    }
    parts.iter().for_each(|&part| put_signed_vint(out, part));
    Ok(())
}
