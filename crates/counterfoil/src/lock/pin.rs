//! One server's entry in the lock.

use counterfoil_core::json::Json;
use counterfoil_core::text::visible;
use serde::{Deserialize, Serialize};

use super::is_same;
use crate::code::CodePin;
use crate::mcp::{Dialect, List, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// Of a remote server.
    pub origin: Option<String>,
    /// With the capabilities, this lets clients be greeted before the server has started.
    pub protocol: String,
    pub capabilities: Text,
    /// Where it ran, if its definitions name a time zone.
    pub time_zone: Option<String>,
    /// The kinds of client that it has been seen with, if it was pinned on first use and not surveyed since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen_with: Vec<ClientKind>,
    pub code: Option<CodePin>,
    /// What it offers any client.
    pub offer: Offer,
    /// What it also offers, or offers instead, to some clients or at some times.
    #[serde(default, skip_serializing_if = "Offer::is_empty")]
    pub variants: Offer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Offer {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Text>,
}

/// What a server can tell of its client, and may vary its definitions by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientKind {
    protocol: String,
    capabilities: Text,
}

/// JSON as a string, with nothing in it that a reviewer could not see.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Text(pub Json);

impl Pin {
    /// Every accepted definition in a list. Resources are data, and are not pinned.
    pub fn definitions(&self, list: List) -> impl Iterator<Item = &Text> {
        self.offer.list(list).iter().chain(self.variants.list(list))
    }

    pub fn has_instructions(&self, instructions: &Text) -> bool {
        self.offer
            .instructions
            .iter()
            .chain(&self.variants.instructions)
            .any(|pinned| is_same(&pinned.0, &instructions.0))
    }

    /// Accepts whatever in this offer it does not accept already.
    pub fn add_variants(&mut self, offer: &Offer) {
        for ((known, variants), seen) in
            self.offer.parts().into_iter().zip(self.variants.parts_mut()).zip(offer.parts())
        {
            for text in seen {
                if !known
                    .iter()
                    .chain(&*variants)
                    .any(|other| text.name() == other.name() && is_same(&other.0, &text.0))
                {
                    variants.push(text.clone());
                }
            }
        }
    }

    /// Accepts the items in this offer whose names are new to it.
    pub fn add_new_names(&mut self, offer: &Offer) {
        let mut fresh = offer.clone();
        for (part, known) in fresh.parts_mut().into_iter().zip(self.offer.parts()) {
            part.retain(|text| known.iter().all(|other| other.name() != text.name()));
        }
        self.add_variants(&fresh);
    }

    /// Whether this is the first that a pin made on first use has seen of such a client.
    pub fn is_new_to(&self, client: &ClientKind) -> bool {
        !self.seen_with.is_empty() && !self.seen_with.contains(client)
    }

    /// Whether it accepts all of this offer.
    pub fn covers(&self, offer: &Offer) -> bool {
        let mut widened = self.clone();
        widened.add_variants(offer);
        widened == *self
    }
}

impl Offer {
    pub fn is_empty(&self) -> bool {
        self.parts().iter().all(|part| part.is_empty())
    }

    pub fn list(&self, list: List) -> &[Text] {
        list.pick([&self.tools[..], &self.prompts, &[], &[]])
    }

    pub fn has_name_of(&self, list: List, item: &Text) -> bool {
        self.list(list).iter().any(|text| text.name() == item.name())
    }

    pub fn parts(&self) -> [&Vec<Text>; 3] {
        [&self.instructions, &self.tools, &self.prompts]
    }

    pub fn parts_mut(&mut self) -> [&mut Vec<Text>; 3] {
        [&mut self.instructions, &mut self.tools, &mut self.prompts]
    }
}

impl ClientKind {
    pub fn of(dialect: &Dialect) -> Self {
        Self { protocol: dialect.version.as_str().into(), capabilities: Text(dialect.capabilities.clone()) }
    }

    pub fn can_do_no_more_than(&self, other: &Dialect) -> bool {
        self.capabilities.0.as_object().unwrap_or_default().iter().all(|(name, _)| other.declares(&name))
    }

    pub fn dialect(&self) -> Dialect {
        let version = Version::parse(&self.protocol).unwrap_or(Version::HANDSHAKE);
        Dialect { version, capabilities: self.capabilities.0.clone(), info: None }
    }
}

impl Text {
    pub fn name(&self) -> Option<String> {
        self.0.get("name")?.decode()
    }
}

/// Writing a text changes how it is escaped, but not what it says.
impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || String::from(self.clone()) == String::from(other.clone())
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        visible(&text.0.text().replace('\t', " ")).into()
    }
}

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let json = Json::parse(text).map_err(|error| error.to_string())?;
        match json.check_strict(256) {
            Err(counterfoil_core::json::Ambiguity::TooDeep(_)) => Err("it is nested too deeply".into()),
            _ => Ok(Self(json)),
        }
    }
}
