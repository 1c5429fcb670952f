//! A server's `sandbox`.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use counterfoil_sandbox::{HostRule, Network, Sandbox};
use serde::de::{Error, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

pub type SandboxSetting = Switch<Grants>;

/// `false`, `true`, or the details.
#[derive(Default)]
pub enum Switch<T> {
    Off,
    #[default]
    Plain,
    On(T),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grants {
    #[serde(default)]
    read: Vec<PathBuf>,
    #[serde(default)]
    write: Vec<PathBuf>,
    network: Option<Switch<Vec<Host>>>,
    memory: Option<ByteSize>,
    processes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Host(HostRule);

impl TryFrom<String> for Host {
    type Error = counterfoil_sandbox::BadHostRule;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl SandboxSetting {
    pub fn within(self, folder: &Path) -> Option<Sandbox> {
        let Grants { read, write, network, memory, processes } = match self {
            Self::Off => return None,
            Self::Plain => Grants::default(),
            Self::On(grants) => grants,
        };
        let network = match network {
            Some(Switch::Plain) => Network::Open,
            Some(Switch::On(hosts)) if !hosts.is_empty() => Network::Hosts(hosts.into_iter().map(|it| it.0).collect()),
            _ => Network::Off,
        };
        let [read, write] = [read, write].map(|paths| paths.iter().map(|path| folder.join(path)).collect());
        Some(Sandbox {
            read,
            write,
            network,
            memory: memory.map(|size| size.as_u64()),
            processes,
            ..Sandbox::default()
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(SwitchVisitor(PhantomData))
    }
}

struct SwitchVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for SwitchVisitor<T> {
    type Value = Switch<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("true, false, or what is granted, as in { read = [\"docs\"], network = [\"example.com:443\"] }")
    }

    fn visit_bool<E: Error>(self, is_on: bool) -> Result<Switch<T>, E> {
        Ok(if is_on { Switch::Plain } else { Switch::Off })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Switch<T>, A::Error> {
        T::deserialize(value::SeqAccessDeserializer::new(list)).map(Switch::On)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Switch<T>, A::Error> {
        T::deserialize(value::MapAccessDeserializer::new(map)).map(Switch::On)
    }
}
