//! Who the gateway is to an authorization server, and how it proves that.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::challenge::{Scopes, scope_parameter};
use super::discovery::Authority;
use super::error::{Error, printable};
use super::settings::{ClientAuth, Settings};
use super::web::Web;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Client {
    pub id: String,
    /// Only from dynamic registration. A secret from the config is never copied to disk.
    issued_secret: Option<String>,
    auth: ClientAuth,
}

#[derive(Deserialize)]
struct Registration {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

impl Client {
    /// The client that the settings name, if they name one that `authority` accepts.
    pub fn configured(settings: &Settings, authority: &Authority) -> Result<Option<Self>, Error> {
        let id = match (&settings.client_id, &settings.client_metadata_url) {
            (Some(id), _) => id.clone(),
            _ if settings.client_secret.is_some() => {
                return Err(Error::Settings("`oauth.client_secret` needs `oauth.client_id`"));
            }
            (_, Some(url)) if url.scheme() != "https" || url.path() == "/" => {
                return Err(Error::Settings("`oauth.client_metadata_url` must be an https URL with a path"));
            }
            (_, Some(url)) if authority.client_id_metadata_document_supported == Some(true) => url.to_string(),
            _ => return Ok(None),
        };
        Ok(Some(Self { id, issued_secret: None, auth: preferred_auth(authority) }))
    }

    /// Dynamic registration (RFC 7591). Each login registers anew: the port changes, and that a
    /// server has forgotten a client shows only as an error page in the browser.
    pub async fn register(web: Web, authority: &Authority, redirect: &str, scopes: &Scopes) -> Result<Self, Error> {
        let Some(endpoint) = &authority.registration_endpoint else {
            return Err(Error::NoClient { issuer: printable(&authority.issuer) });
        };
        let preferred = preferred_auth(authority);
        let method = if accepts(authority, "none") { json!("none") } else { json!(preferred) };
        let fields = [
            ("client_name", json!("Counterfoil")),
            ("application_type", json!("native")),
            ("redirect_uris", json!([redirect])),
            ("grant_types", json!(["authorization_code", "refresh_token"])),
            ("response_types", json!(["code"])),
            ("token_endpoint_auth_method", method),
            ("scope", json!(scope_parameter(scopes))),
        ];
        let body: Map<String, Value> =
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(k, v)| (k.to_owned(), v)).collect();
        let answer = web.post(endpoint, |request| request.json(&body)).await?;
        Ok(answer.read::<Registration>("to register a client", endpoint, &[])?.into_client(preferred))
    }

    pub fn secret<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        self.issued_secret.as_deref().or(settings.client_secret.as_deref())
    }

    /// Gives `request` the form, and the client's credentials.
    pub fn submit(&self, request: RequestBuilder, form: &[(&str, &str)], settings: &Settings) -> RequestBuilder {
        let id = ("client_id", self.id.as_str());
        match (self.secret(settings), settings.client_auth.unwrap_or(self.auth)) {
            (None, _) => request.form(&[form, &[id]].concat()),
            (Some(secret), ClientAuth::ClientSecretPost) => {
                request.form(&[form, &[id, ("client_secret", secret)]].concat())
            }
            (Some(secret), ClientAuth::ClientSecretBasic) => request
                .basic_auth(utf8_percent_encode(&self.id, RESERVED), Some(utf8_percent_encode(secret, RESERVED)))
                .form(&form),
        }
    }
}

impl Registration {
    /// The server may have chosen another method than the one asked for.
    fn into_client(self, preferred: ClientAuth) -> Client {
        let (issued_secret, auth) = match self.token_endpoint_auth_method.as_deref() {
            Some("none") => (None, preferred),
            Some("client_secret_basic") => (self.client_secret, ClientAuth::ClientSecretBasic),
            Some("client_secret_post") => (self.client_secret, ClientAuth::ClientSecretPost),
            _ => (self.client_secret, preferred),
        };
        Client { id: self.client_id, issued_secret, auth }
    }
}

fn preferred_auth(authority: &Authority) -> ClientAuth {
    if accepts(authority, "client_secret_basic") { ClientAuth::ClientSecretBasic } else { ClientAuth::ClientSecretPost }
}

fn accepts(authority: &Authority, method: &str) -> bool {
    let listed = authority.token_endpoint_auth_methods_supported.as_ref();
    listed.is_none_or(|methods| methods.iter().any(|listed| listed == method))
}
