//! The exchanges with an authorization server that yield tokens, and the one that ends them.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use url::Url;

use super::callback::Callback;
use super::challenge::{Scopes, scope_parameter};
use super::client::Client;
use super::discovery::{Authority, Discovered};
use super::error::Error;
use super::server::Server;
use super::session::{Account, Session, Tokens};
use super::settings::Settings;

impl Server {
    pub async fn authorization_code(
        &self,
        found: Discovered,
        scopes: Scopes,
        show: impl FnOnce(&Url),
    ) -> Result<Session, Error> {
        let authority = &found.authority;
        let mut page = self.sign_in_page(authority)?;
        let callback = Callback::listen(self.settings.callback_port).await?;
        let redirect_uri = callback.redirect_uri.clone();
        let client = match Client::configured(&self.settings, authority)? {
            Some(client) => client,
            None => Client::register(self.web, authority, &redirect_uri, &scopes).await?,
        };

        let (state, verifier) = (random_text(), random_text());
        page.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", &redirect_uri)
            .append_pair("state", &state)
            .append_pair("code_challenge", &pkce_challenge(&verifier))
            .append_pair("code_challenge_method", "S256")
            .append_pair("resource", &found.resource)
            .extend_pairs(scope_parameter(&scopes).map(|scope| ("scope", scope)));
        show(&page);

        let reply = callback.reply(&state).await?;
        let names_itself = authority.authorization_response_iss_parameter_supported == Some(true);
        let code = reply.code(&authority.issuer, names_itself)?;
        let account = self.account(found, client, scopes);
        let form = [("code", code), ("code_verifier", &verifier), ("redirect_uri", &redirect_uri)];
        let tokens = self.request_tokens(&account, "authorization_code", &form).await?;
        Ok(Session { account, tokens })
    }

    /// Checks all that can be checked before the user is troubled.
    fn sign_in_page(&self, authority: &Authority) -> Result<Url, Error> {
        let Some(page) = &authority.authorization_endpoint else {
            let problem = "its authorization server has no sign-in page; try `grant = \"client_credentials\"`";
            return Err(Error::unusable(&self.url, problem));
        };
        self.web.check(page)?;
        self.web.check(&authority.token_endpoint)?;
        if !authority.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
            return Err(Error::unusable(page, "it does not offer PKCE with S256"));
        }
        Ok(page.clone())
    }

    pub fn own_account(&self, found: Discovered, scopes: Scopes) -> Result<Account, Error> {
        match Client::configured(&self.settings, &found.authority)? {
            Some(client) if self.settings.client_secret.is_some() => Ok(self.account(found, client, scopes)),
            _ => Err(Error::Settings("client credentials need `oauth.client_id` and `oauth.client_secret`")),
        }
    }

    fn account(&self, found: Discovered, client: Client, scopes: Scopes) -> Account {
        let Authority { issuer, token_endpoint, revocation_endpoint, .. } = found.authority;
        let (settings_fingerprint, resource) = (self.settings.fingerprint(), found.resource);
        Account { settings_fingerprint, issuer, token_endpoint, revocation_endpoint, resource, client, scopes }
    }

    pub async fn client_credentials(&self, account: Account) -> Result<Session, Error> {
        let scope = scope_parameter(&account.scopes);
        let form = scope.as_deref().map(|scope| ("scope", scope));
        let tokens = self.request_tokens(&account, "client_credentials", form.as_slice()).await?;
        Ok(Session { account, tokens })
    }

    /// Only `invalid_grant` costs the refresh token. After any other failure it may still be good.
    pub async fn refresh(&self, session: &mut Session) -> Result<(), Error> {
        let server = self.name.clone();
        let Some(token) = session.tokens.refresh.clone() else { return Err(Error::Expired { server }) };
        match self.request_tokens(&session.account, "refresh_token", &[("refresh_token", &token)]).await {
            Ok(tokens) => {
                session.tokens = tokens;
                session.tokens.refresh.get_or_insert(token);
                Ok(())
            }
            Err(Error::Refused { code, .. }) if code == "invalid_grant" => {
                session.tokens.refresh = None;
                Err(Error::Expired { server })
            }
            Err(error @ Error::Unavailable { .. }) => Err(error),
            Err(error) => Err(Error::NotRenewed { server, reason: error.to_string() }),
        }
    }

    /// Revoking a refresh token ends its access tokens too (RFC 7009).
    pub async fn revoke(&self, session: &Session) -> Result<(), Error> {
        let Session { account, tokens } = session;
        let Some(endpoint) = &account.revocation_endpoint else { return Ok(()) };
        // The secret in the config may by now belong to another client, at another issuer.
        let settings = if self.owns(session) { &self.settings } else { &Settings::default() };
        let form = [("token", tokens.refresh.as_deref().unwrap_or(&tokens.access))];
        let answer = self.web.post(endpoint, |request| account.client.submit(request, &form, settings)).await?;
        match answer.status.is_success() {
            true => Ok(()),
            false => Err(Error::refused("the revocation", &answer.status.to_string(), None)),
        }
    }

    async fn request_tokens(&self, account: &Account, grant: &str, fields: &[(&str, &str)]) -> Result<Tokens, Error> {
        let Account { token_endpoint, client, resource, .. } = account;
        let form = [&[("grant_type", grant), ("resource", resource)], fields].concat();
        let secrets: Vec<_> = (fields.iter())
            .filter(|(name, _)| matches!(*name, "code" | "code_verifier" | "refresh_token"))
            .map(|(_, value)| *value)
            .chain(client.secret(&self.settings))
            .collect();
        let asked_at = Timestamp::now();
        let answer = self.web.post(token_endpoint, |request| client.submit(request, &form, &self.settings)).await?;
        Tokens::new(answer.read("to issue a token", token_endpoint, &secrets)?, asked_at)
            .ok_or_else(|| Error::unusable(token_endpoint, "it issued no bearer token"))
    }
}

fn random_text() -> String {
    URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

fn pkce_challenge(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}
