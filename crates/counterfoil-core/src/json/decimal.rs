//! Exact comparison of JSON numbers, which may have more digits than any machine type.

use std::cmp::Ordering;

/// The number `sign × 0.digits × 10^exponent`, with no zero at either end of the digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if whole.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let shift = i64::try_from(significant.len()).ok()? - i64::try_from(fraction.len()).ok()?;
        Some(match significant.trim_end_matches('0') {
            "" => Self { sign: 0, exponent: 0, digits: String::new() },
            digits => Self { sign, exponent: exponent.parse::<i64>().ok()?.checked_add(shift)?, digits: digits.into() },
        })
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_by_value() {
        let rising = ["-1e400", "-2", "-1.5", "0", "1e-400", "0.05", "0.5", "9007199254740992", "9007199254740993"];
        assert!(rising.map(|text| Decimal::parse(text).unwrap()).is_sorted_by(|a, b| a < b));
        for (one, same) in [("100", "1e2"), ("1.50", "15E-1"), ("-0.0", "0"), ("0.01", "1e-2")] {
            assert_eq!(Decimal::parse(one), Decimal::parse(same));
        }
        assert_eq!([Decimal::parse("1e99999999999999999999"), Decimal::parse("\"1\"")], [None, None]);
    }
}
