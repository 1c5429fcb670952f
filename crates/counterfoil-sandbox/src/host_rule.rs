//! One entry of a `network` list.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `host:port`. The host is a name, an address, `*.name` or `*`, and the port may be `*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRule {
    host: Host,
    port: Option<NonZeroU16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Host {
    Address(IpAddr),
    Name(String),
    Below(String),
    Any,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("`{text}` is not a host and port such as `example.com:443` or `*.example.com:*`: {reason}")]
pub struct BadHostRule {
    text: String,
    reason: &'static str,
}

impl HostRule {
    /// Whether `name` may be looked up. It is in lower case, with no final dot.
    pub fn covers(&self, name: &str) -> bool {
        match &self.host {
            Host::Address(_) => false,
            Host::Name(exact) => name == exact,
            Host::Below(domain) => name.strip_suffix(domain).is_some_and(|labels| labels.ends_with('.')),
            Host::Any => true,
        }
    }

    /// Whether some port may be reached at `address`, which `name` (if any) resolved to.
    pub fn reaches(&self, name: Option<&str>, address: IpAddr) -> bool {
        let is_named = name.is_some_and(|name| self.covers(name));
        match &self.host {
            Host::Address(exact) => *exact == address.to_canonical(),
            Host::Name(_) => is_named,
            Host::Below(_) => is_named && is_public(address),
            Host::Any => is_public(address),
        }
    }

    pub fn allows(&self, name: Option<&str>, to: SocketAddr) -> bool {
        self.port.is_none_or(|port| port.get() == to.port()) && self.reaches(name, to.ip())
    }

    /// Whether a rule could hold `name`.
    pub fn is_name(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(is_plain);
        // Resolvers take the likes of `127.1` for addresses.
        let ends_in_number = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // "This network", multicast and reserved, carrier NAT, protocol assignments, benchmarking.
            let is_special =
                matches!(address.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(is_special || address.is_loopback() || address.is_private() || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address within.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

impl FromStr for HostRule {
    type Err = BadHostRule;

    fn from_str(text: &str) -> Result<Self, BadHostRule> {
        let bad = |reason| BadHostRule { text: text.into(), reason };
        if text.contains('/') {
            return Err(bad("leave out any scheme, path or prefix length"));
        }
        let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).ok_or(bad("the port is missing"))?;
        let port = match port {
            "*" => None,
            number => Some(number.parse().map_err(|_| bad("a port is from 1 to 65535, or `*`"))?),
        };
        let name = |name: &str| match name.strip_suffix('.').unwrap_or(name) {
            name if Self::is_name(name) => Ok(name.to_ascii_lowercase()),
            name if name.contains(':') => Err(bad("an IPv6 address goes in brackets")),
            name if name.contains('*') => Err(bad("`*` stands only for the whole host or its first labels")),
            _ => Err(bad("the host is neither an address nor an ASCII name")),
        };
        let host = if host == "*" {
            Host::Any
        } else if let Some(domain) = host.strip_prefix("*.") {
            Host::Below(name(domain)?)
        } else if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Host::Address(address.parse::<Ipv6Addr>().map_err(|_| bad("that is no IPv6 address"))?.to_canonical())
        } else if let Ok(address) = host.parse() {
            Host::Address(IpAddr::V4(address))
        } else {
            Host::Name(name(host)?)
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
            Host::Address(address) => write!(formatter, "{address}"),
            Host::Name(name) => write!(formatter, "{name}"),
            Host::Below(domain) => write!(formatter, "*.{domain}"),
            Host::Any => write!(formatter, "*"),
        }?;
        match self.port {
            Some(port) => write!(formatter, ":{port}"),
            None => write!(formatter, ":*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rule: &str, name: Option<&str>, to: &str) -> bool {
        rule.parse::<HostRule>().unwrap().allows(name, to.parse().unwrap())
    }

    #[test]
    fn rules_print_as_written() {
        for text in ["db:5432", "*.example.com:443", "127.0.0.1:5432", "[::1]:80", "example.com:*", "*:443"] {
            assert_eq!(text.parse::<HostRule>().unwrap().to_string(), text);
        }
        assert_eq!("Example.COM.:1".parse::<HostRule>().unwrap().to_string(), "example.com:1");
    }

    #[test]
    fn mistakes_are_explained() {
        for (text, reason) in [
            ("example.com", "port is missing"),
            ("[::1]", "port is missing"),
            ("https://example.com", "scheme"),
            ("example.com:0", "1 to 65535"),
            ("::1:80", "brackets"),
            ("api*.example.com:443", "first labels"),
            ("127.1:80", "neither"),
            (":80", "neither"),
        ] {
            let error = text.parse::<HostRule>().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn a_wildcard_covers_whole_labels_below_its_domain() {
        for (name, is_allowed) in
            [("a.example.com", true), ("a.b.example.com", true), ("example.com", false), ("anexample.com", false)]
        {
            assert_eq!(allows("*.example.com:443", Some(name), "203.0.113.1:443"), is_allowed, "{name}");
        }
        assert!(!allows("*.example.com:443", Some("a.example.com"), "203.0.113.1:80"));
        assert!(!allows("*.example.com:443", None, "203.0.113.1:443"));
        assert!(allows("*:443", None, "[2001:db8::1]:443"));
    }

    #[test]
    fn only_an_exact_rule_reaches_inward() {
        let inward = "127.0.0.2 0.0.0.0 10.1.1.1 172.16.0.1 192.168.1.1 169.254.7.7 100.64.0.1 224.0.0.1 [::1] [::] \
            [fe80::1] [fd00::1] [::ffff:127.0.0.1] [64:ff9b::10.0.0.1] [2002:a00:1::]";
        for to in inward.split(' ').map(|address| format!("{address}:80")) {
            assert!(!allows("*.example.com:*", Some("a.example.com"), &to) && !allows("*:*", None, &to), "{to}");
            assert!(allows("a.example.com:*", Some("a.example.com"), &to) && allows(&to, None, &to), "{to}");
        }
    }
}
