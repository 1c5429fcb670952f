//! What a server's sign-in needs next: which grant, at which issuer, for which scopes.

use http::HeaderValue;
use jiff::Timestamp;
use url::Url;

use super::challenge::{Challenge, Scopes, scope_parameter};
use super::discovery::{Authority, Discovered, discover, same_issuer};
use super::error::{Error, printable};
use super::session::{Account, Bearer, Session};
use super::settings::{Grant, Settings};
use super::store::Record;
use super::web::Web;

/// OpenID providers give a refresh token only to those who ask for this scope.
const OFFLINE_ACCESS: &str = "offline_access";
const MAX_WANTED_SCOPES: usize = 100;

/// An MCP server, as the config describes it.
pub struct Server {
    pub name: String,
    pub url: Url,
    pub settings: Settings,
    pub web: Web,
}

impl Server {
    pub fn new(name: &str, url: Url, settings: Settings) -> Self {
        Self { name: name.to_owned(), web: Web::for_server(&url), url, settings }
    }

    pub fn bearer(&self, record: &Record) -> Option<Bearer> {
        let tokens = &record.session.as_ref().filter(|session| self.owns(session))?.tokens;
        tokens.bearer(tokens.refresh.is_some() || self.settings.grant == Grant::ClientCredentials)
    }

    pub async fn log_in(&self, record: &Record, show: impl FnOnce(&Url)) -> Result<Session, Error> {
        let mut challenge = self.web.probe(&self.url).await?;
        if record.resource_metadata.is_some() {
            let named = &mut challenge.get_or_insert_default().resource_metadata;
            *named = named.take().or_else(|| record.resource_metadata.clone());
        }
        let (found, scopes) = self.discover(record, challenge.as_ref()).await?;
        match self.settings.grant {
            Grant::AuthorizationCode => self.authorization_code(found, scopes, show).await,
            Grant::ClientCredentials => self.client_credentials(self.own_account(found, scopes)?).await,
        }
    }

    /// Leaves in `record` a better token than `stale`, without the user's help. `challenge` is
    /// `None` if `stale` is only about to expire. On failure too, `record` may have changed.
    pub async fn renew(
        &self,
        record: &mut Record,
        stale: Option<&HeaderValue>,
        challenge: Option<Challenge>,
    ) -> Result<(), Error> {
        if let (Grant::AuthorizationCode, Some(challenge)) = (self.settings.grant, &challenge) {
            let room = MAX_WANTED_SCOPES.saturating_sub(record.wanted_scopes.len());
            record.wanted_scopes.extend(challenge.scopes.iter().take(room).cloned());
            record.resource_metadata = challenge.resource_metadata.clone().or(record.resource_metadata.take());
        }
        let now = Timestamp::now();
        let is_better =
            |bearer: Bearer| Some(&bearer.header) != stale && !bearer.is_due(now) && !bearer.is_expired(now);
        if self.bearer(record).is_some_and(is_better) {
            return Ok(());
        }
        let session = record.session.as_mut().filter(|session| self.owns(session));
        if let Some(challenge) = challenge.as_ref().filter(|challenge| challenge.insufficient_scope) {
            self.check_step_up(session.as_deref(), &challenge.scopes)?;
        }
        let account = match (self.settings.grant, session, challenge) {
            (Grant::AuthorizationCode, Some(session), _) => return self.refresh(session).await,
            (Grant::ClientCredentials, Some(session), None) => session.account.clone(),
            (Grant::ClientCredentials, _, Some(challenge)) => {
                let (found, scopes) = self.discover(record, Some(&challenge)).await?;
                self.own_account(found, scopes)?
            }
            (_, None, _) => return Err(Error::NotSignedIn { server: self.name.clone() }),
        };
        record.session = Some(self.client_credentials(account).await?);
        Ok(())
    }

    /// Whether `session` was made under the present settings.
    pub fn owns(&self, session: &Session) -> bool {
        session.account.settings_fingerprint == self.settings.fingerprint()
    }

    /// Passes only if asking again with client credentials could yield the `needed` scopes.
    fn check_step_up(&self, session: Option<&Session>, needed: &Scopes) -> Result<(), Error> {
        let server = self.name.clone();
        let scopes = printable(scope_parameter(needed).as_deref().unwrap_or("not named"));
        let is_allowed = |scope| self.settings.scopes.as_ref().is_none_or(|allowed| allowed.contains(scope));
        if !needed.iter().all(is_allowed) {
            Err(Error::ScopesNotAllowed { server, scopes })
        } else if self.settings.grant == Grant::AuthorizationCode {
            Err(Error::NeedsScopes { server, scopes })
        } else if session.is_some_and(|session| needed.is_subset(&session.account.scopes)) {
            Err(Error::ScopesNotGranted { server, scopes })
        } else {
            Ok(())
        }
    }

    /// Where to sign in, and for which scopes.
    async fn discover(&self, record: &Record, challenge: Option<&Challenge>) -> Result<(Discovered, Scopes), Error> {
        let found = discover(self.web, &self.url, challenge, self.settings.issuer.as_deref()).await?;
        if let Some(Session { account, .. }) = &record.session {
            self.check_issuer_unchanged(account, &found.authority)?;
        }
        if let Some(configured) = &self.settings.scopes {
            return Ok((found, configured.iter().cloned().collect()));
        }
        let mut scopes = record.wanted_scopes.clone();
        scopes.extend(challenge.into_iter().flat_map(|challenge| challenge.scopes.clone()));
        if let Some(session) = &record.session
            && self.owns(session)
            && session.account.issuer == found.authority.issuer
        {
            scopes.extend(session.account.scopes.clone());
        }
        if scopes.is_empty() {
            scopes = found.default_scopes.clone();
        }
        // Never alone, where it would displace the issuer's default scopes.
        if self.settings.grant == Grant::AuthorizationCode
            && !scopes.is_empty()
            && found.authority.scopes_supported.as_ref().is_some_and(|all| all.contains(OFFLINE_ACCESS))
        {
            scopes.insert(OFFLINE_ACCESS.to_owned());
        }
        Ok((found, scopes))
    }

    /// A configured client stays with the issuer that it was first used at, so that the server
    /// cannot send its secret elsewhere.
    fn check_issuer_unchanged(&self, known: &Account, found: &Authority) -> Result<(), Error> {
        let is_bound = self.settings.issuer.is_none() && self.settings.client_id.as_ref() == Some(&known.client.id);
        if is_bound && !same_issuer(&known.issuer, &found.issuer) {
            let (known, found) = (printable(&known.issuer), printable(&found.issuer));
            return Err(Error::IssuerChanged { server: self.name.clone(), known, found });
        }
        Ok(())
    }
}
