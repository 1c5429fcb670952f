//! Lengths of time, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CENTURY: Duration = Duration::from_hours(24 * 36_525);

/// More than nothing, and at most a century.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(Duration);

#[derive(Debug, thiserror::Error)]
#[error("expected a length of time, such as \"30s\", \"10m\", \"12h\" or \"7d\"")]
pub struct NotAPeriod;

impl Period {
    pub const fn seconds(count: u32) -> Self {
        Self(Duration::from_secs(count as u64))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Period {
    type Err = NotAPeriod;

    fn from_str(text: &str) -> Result<Self, NotAPeriod> {
        let signed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
        duration.filter(|duration| !duration.is_zero() && *duration <= CENTURY).map(Self).ok_or(NotAPeriod)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).unwrap_or_default().parse().map_err(D::Error::custom)
    }
}
