//! Numbers as nearly all are spelt: digits, perhaps with a minus and a point. Python does the rest.

use arrow_array::{BooleanArray, Decimal128Array, StringArray};

const MOST_DIGITS: usize = 38;

/// Whether it is negative, and its digits before and after the point.
fn split(text: &str) -> Option<(bool, &[u8], &[u8])> {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit());
    let (whole, rest) = unsigned.split_at(digits.count());
    let fraction = match rest {
        [] => rest,
        [b'.', fraction @ ..] if !fraction.is_empty() => fraction,
        _ => return None,
    };
    let is_number = !whole.is_empty() && fraction.iter().all(u8::is_ascii_digit);
    is_number.then_some((unsigned.len() < text.len(), whole, fraction))
}

/// Which texts are such numbers, with no zero in front that could be left out. Null stays null.
pub fn are_plain(texts: &StringArray) -> BooleanArray {
    BooleanArray::from_unary(texts, |text| {
        split(text).is_some_and(|(_, whole, _)| whole.len() == 1 || whole[0] != b'0')
    })
}

/// Each number times ten to the `scale`. Null if it has more digits on either side of its point.
pub fn unscaled(texts: &StringArray, whole_digits: usize, scale: usize) -> Decimal128Array {
    let powers: Vec<_> = (0..=MOST_DIGITS).map(|n| 10_i128.pow(n as u32)).collect();
    let parse = |text| {
        let (is_negative, whole, fraction) = split(text)?;
        let shift = scale.checked_sub(fraction.len())?;
        let whole = if whole == b"0" { &[] } else { whole };
        if whole.len() > whole_digits || whole.len() + scale > MOST_DIGITS {
            return None;
        }
        let digits = whole.iter().chain(fraction);
        let number = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        Some(if is_negative { -number } else { number } * powers[shift])
    };
    texts.iter().map(|text| parse(text?)).collect()
}
