//! What the user may say about a sign-in.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

/// The `oauth` table of a server in the config.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub grant: Grant,
    /// A client that was registered beforehand.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// How the secret is sent. By default, as the authorization server's metadata says.
    pub client_auth: Option<ClientAuth>,
    /// A client-id metadata document, used where the authorization server accepts one.
    pub client_metadata_url: Option<Url>,
    /// Exactly the scopes to ask for. By default, those that the server says it needs.
    pub scopes: Option<Vec<String>>,
    /// The loopback port that the browser returns to. By default, any free one.
    pub callback_port: Option<u16>,
    /// The only authorization server to deal with. By default, the first that the server names.
    pub issuer: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// A person signs in with a browser.
    #[default]
    AuthorizationCode,
    /// The gateway signs in as itself.
    ClientCredentials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    ClientSecretBasic,
    ClientSecretPost,
}

impl Settings {
    /// Covers what decides whose tokens these are and what they allow, so not the secret or the port.
    pub(super) fn fingerprint(&self) -> String {
        let terms = json!([self.grant, self.client_id, self.client_metadata_url, self.scopes, self.issuer]);
        hex::encode(digest(&SHA256, terms.to_string().as_bytes()))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("grant", &self.grant)
            .field("client_id", &self.client_id)
            .field("client_secret", &self.client_secret.as_ref().map(|_| "<hidden>"))
            .field("client_auth", &self.client_auth)
            .field("client_metadata_url", &self.client_metadata_url)
            .field("scopes", &self.scopes)
            .field("callback_port", &self.callback_port)
            .field("issuer", &self.issuer)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn debug_hides_the_secret() {
        assert!(!format!("{:?}", settings("client_secret = 'hunter2'")).contains("hunter2"));
    }

    #[test]
    fn a_new_secret_keeps_the_sign_in_and_new_scopes_do_not() {
        let before = settings("client_id = 'a'\nclient_secret = 'old'").fingerprint();
        assert_eq!(before, settings("client_id = 'a'\nclient_secret = 'new'").fingerprint());
        assert_ne!(before, settings("client_id = 'a'\nscopes = ['read']").fingerprint());
    }
}
