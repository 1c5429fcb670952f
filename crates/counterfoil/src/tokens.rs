//! What someone asks of a new token, on the command line or over HTTP.

use counterfoil_core::budget::Budget;
use counterfoil_core::keys::PublicKey;
use counterfoil_core::period::Period;
use counterfoil_core::rules::{Globs, Scope};
use counterfoil_core::token::{Holder, Link};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use serde::Deserialize;
use uuid::Uuid;

use crate::state::new_secret;

const FIRST_LINK_LASTS: Period = Period::seconds(30 * 24 * 3600);

/// What is left out, a child has as its parent does.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wish {
    pub agent: Option<String>,
    pub grants: Option<Vec<Scope>>,
    pub ttl: Option<Period>,
    pub holder: Option<PublicKey>,
    pub models: Option<Globs>,
    #[serde(default)]
    pub budget: Budget,
    pub run: Option<Uuid>,
    pub delegate: Option<bool>,
}

impl Wish {
    pub fn first_link(self, agent: &str, audience: &str) -> Link {
        self.link(agent, audience, Some(FIRST_LINK_LASTS))
    }

    pub fn link_after(self, parent: &Link) -> Link {
        self.link(&parent.agent, &parent.audience, None)
    }

    fn link(self, agent: &str, audience: &str, lasts: Option<Period>) -> Link {
        let whole_second = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
        let expires = self.ttl.or(lasts).and_then(|ttl| ttl.after(Timestamp::now()).round(whole_second).ok());
        Link {
            salt: new_secret(),
            parent: None,
            agent: self.agent.unwrap_or(agent.into()),
            audience: audience.into(),
            expires: expires.unwrap_or(Timestamp::MAX),
            holder: self.holder.map(|jwk| Holder { jwk }),
            grants: self.grants.unwrap_or_else(|| vec![Scope::default()]),
            models: self.models,
            budget: self.budget,
            run: self.run,
            may_delegate: self.delegate.unwrap_or(true),
        }
    }
}
