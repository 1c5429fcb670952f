//! The `[authorization]` table: an outside decision service.

use counterfoil_core::period::Period;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::problem::Problem;
use super::remote::Remote;
use crate::secrets::Setting;

#[derive(Debug)]
pub struct Authorization {
    pub remote: Remote,
    pub timeout: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthorizationTable {
    url: Spanned<Setting>,
    #[serde(default)]
    headers: IndexMap<String, Spanned<Setting>>,
    timeout: Option<Period>,
}

impl AuthorizationTable {
    pub fn check(self) -> Result<Authorization, Problem> {
        let remote = Remote::new(self.url, self.headers, Default::default())?;
        Ok(Authorization { remote, timeout: self.timeout.unwrap_or(Period::seconds(5)) })
    }
}
