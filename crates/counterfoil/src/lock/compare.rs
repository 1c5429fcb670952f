//! Whether two definitions say the same.

use std::sync::LazyLock;

use counterfoil_core::json::{Decimal, Json};
use regex::Regex;

/// Key order, escapes and spacing do not count. Nor does the name of a time zone, which some servers
/// take from the machine, and in which nothing can be hidden.
pub fn is_same(one: &Json, other: &Json) -> bool {
    if one == other {
        return true;
    }
    if let (Some(one), Some(other)) = (one.as_object(), other.as_object()) {
        let [one, other] = [&one, &other].map(|object| {
            let mut members: Vec<_> = object.iter().collect();
            members.sort_by(|(a, _), (b, _)| a.cmp(b));
            members
        });
        return one.len() == other.len() && one.iter().zip(&other).all(|(a, b)| a.0 == b.0 && is_same(a.1, b.1));
    }
    if let (Some(one), Some(other)) = (one.as_array(), other.as_array()) {
        let (one, other): (Vec<_>, Vec<_>) = (one.collect(), other.collect());
        return one.len() == other.len() && one.iter().zip(&other).all(|(a, b)| is_same(a, b));
    }
    match (one.as_str(), other.as_str()) {
        (Some(one), Some(other)) => one == other || between_zones(&one) == between_zones(&other),
        _ => Decimal::parse(one.text()).is_some_and(|number| Some(number) == Decimal::parse(other.text())),
    }
}

pub fn mentions_time_zone(definition: &Json) -> bool {
    between_zones(definition.text()).len() > 1
}

pub fn without_time_zones(definition: &Json) -> String {
    between_zones(definition.text()).join("\0")
}

/// The text before, between and after the names of time zones.
fn between_zones(text: &str) -> Vec<&str> {
    #[expect(clippy::expect_used, reason = "a constant pattern, which the tests compile")]
    static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\b(?:[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*)+|[A-Z]{3}(?:\d[A-Z]{3})?\b)").expect("a valid pattern")
    });
    let zones = CANDIDATE.find_iter(text).filter(|found| jiff::tz::db().get(found.as_str()).is_ok());
    let (mut parts, mut start) = (Vec::new(), 0);
    for zone in zones {
        parts.extend(text.get(start..zone.start()));
        start = zone.end();
    }
    parts.extend(text.get(start..));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_definition_says_counts() {
        let same =
            |one: &'static str, other: &'static str| is_same(&Json::parse(one).unwrap(), &Json::parse(other).unwrap());
        assert!(same(r#"{"a":[1.0,"é"],"b":null}"#, r#"{ "b":null, "a":[1,"\u00e9"] }"#));
        assert!(same(r#""Use 'UTC', or 'Europe/London'""#, r#""Use 'America/New_York', or 'Europe/London'""#));
        assert!(same(r#""Use 'UTC'""#, r#""Use 'CET'""#) && !same(r#""Use 'UTC'""#, r#""Use 'SSH'""#));
        assert!(!same(r#""Use 'UTC'""#, r#""Use 'Send/Your_Keys'""#));
        assert!(!same("[1,2]", "[2,1]") && !same("9007199254740992", "9007199254740993") && !same("null", "false"));
        assert!(!same(r#"{"a":"x"}"#, r#"{"a":"y","a":"x"}"#) && !same(r#""a""#, r#""a\u200b""#));
    }
}
