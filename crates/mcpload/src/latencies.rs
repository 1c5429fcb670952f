//! Percentiles of measured durations.

use std::time::Duration;

/// Sorted, shortest first.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank, so that the figure is one that was measured.
    pub fn percentile_us(&self, percent: usize) -> Option<f64> {
        let rank = (self.0.len() * percent).div_ceil(100).checked_sub(1)?;
        Some(tenths(self.0.get(rank)?.as_secs_f64() * 1e6))
    }
}

impl FromIterator<Duration> for Latencies {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        let mut sorted: Vec<_> = durations.into_iter().collect();
        sorted.sort_unstable();
        Self(sorted)
    }
}

pub fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_take_the_nearest_rank() {
        let latencies: Latencies = (1..=10).rev().map(Duration::from_micros).collect();
        assert_eq!(latencies.percentile_us(50), Some(5.0));
        assert_eq!(latencies.percentile_us(99), Some(10.0));
    }

    #[test]
    fn nothing_measured_has_no_percentile() {
        assert_eq!(Latencies::from_iter([]).percentile_us(50), None);
    }
}
