//! Signing in to a remote MCP server: the client's side of the MCP authorization specification.
//!
//! The tokens live in a file that every process of the user shares. Each process keeps the access
//! token in memory, and goes back to the file only when that token is due or rejected.

mod callback;
mod challenge;
mod client;
mod discovery;
mod error;
mod grants;
mod server;
mod session;
mod settings;
mod store;
mod web;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use parking_lot::Mutex;
use url::Url;

use self::challenge::Challenge;
pub use self::error::Error;
use self::server::Server;
use self::session::Bearer;
pub use self::settings::{ClientAuth, Grant, Settings};
use self::store::{Record, Store};
pub use self::web::is_loopback;

/// The sign-in to one server.
pub struct SignIn {
    shared: Arc<Shared>,
}

impl SignIn {
    /// Does no I/O. `folder` is made, private to the user, when there is something to keep in it.
    pub fn new(folder: PathBuf, server_name: &str, url: Url, settings: Settings) -> Self {
        let shared = Shared {
            store: Store::new(folder, server_name, &url),
            server: Server::new(server_name, url, settings),
            cached: Mutex::new(None),
            last_failure: tokio::sync::Mutex::new(None),
        };
        Self { shared: Arc::new(shared) }
    }

    /// The `Authorization` header for the next request, or `None` if the user never signed in.
    ///
    /// After the first call, this does I/O only to replace a token that is about to expire.
    pub async fn authorization(&self) -> Result<Option<HeaderValue>, Error> {
        let Some(bearer) = self.shared.bearer().await? else { return Ok(None) };
        if !bearer.is_due(Timestamp::now()) {
            return Ok(Some(bearer.header));
        }
        let error = match self.replace(Some(bearer.header), None).await {
            Ok(header) => return Ok(Some(header)),
            Err(error) => error,
        };
        match self.shared.cached.lock().as_mut().and_then(Option::as_mut) {
            None => Ok(None),
            Some(bearer) if bearer.is_expired(Timestamp::now()) => Err(error),
            Some(bearer) => {
                tracing::warn!("the token for {} expires soon: {error}", self.shared.server.name);
                bearer.postpone_renewal();
                Ok(Some(bearer.header.clone()))
            }
        }
    }

    /// The header to retry with, once, after the server answered `rejected` with 401, or with 403
    /// and `insufficient_scope`.
    pub async fn renew(
        &self,
        rejected: Option<&HeaderValue>,
        response_headers: &HeaderMap,
    ) -> Result<HeaderValue, Error> {
        self.replace(rejected.cloned(), Some(Challenge::parse(response_headers))).await
    }

    /// Signs in afresh. `show` gets the page for the user to visit, if the grant needs one.
    pub async fn login(&self, show: impl FnOnce(&Url)) -> Result<(), Error> {
        let Shared { server, store, .. } = &*self.shared;
        // The user may take minutes, so the lock is taken only to store the outcome.
        let session = server.log_in(&store.read().await?, show).await?;
        let record = Record { session: Some(session), ..Record::default() };
        let file = store.lock().await?;
        file.write(&record).await?;
        self.shared.cache(&record);
        Ok(())
    }

    /// Forgets the sign-in, and has its tokens revoked where the issuer offers that. True if there
    /// was something to forget.
    pub async fn logout(&self) -> Result<bool, Error> {
        let Shared { server, store, .. } = &*self.shared;
        let file = store.lock().await?;
        let record = store.read().await?;
        file.remove().await?;
        self.shared.cache(&Record::default());
        drop(file);

        let Some(session) = record.session else { return Ok(false) };
        if let Err(error) = server.revoke(&session).await {
            tracing::warn!("the tokens for {} are forgotten here, but not revoked: {error}", server.name);
        }
        Ok(true)
    }

    /// Runs as a task of its own: a refresh token works once, so its successor must reach the disk
    /// even if the caller stops waiting.
    async fn replace(&self, stale: Option<HeaderValue>, challenge: Option<Challenge>) -> Result<HeaderValue, Error> {
        let shared = Arc::clone(&self.shared);
        let task = tokio::spawn(async move { shared.replace_in_turn(stale, challenge).await });
        task.await.map_err(|_| Error::Interrupted)?
    }
}

/// Opens `url` in the user's browser. Failure is only logged, as the user can open it by hand.
pub fn open_browser(url: &Url) {
    if let Err(error) = open::that_detached(url.as_str()) {
        tracing::debug!("no browser could be opened: {error}");
    }
}

struct Shared {
    server: Server,
    store: Store,
    /// What the file held when it was last read; the outer `None` until then.
    cached: Mutex<Option<Option<Bearer>>>,
    /// Held for the length of a renewal, so it is also the queue of this process's tasks.
    last_failure: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Shared {
    async fn bearer(&self) -> Result<Option<Bearer>, Error> {
        if let Some(known) = &*self.cached.lock() {
            return Ok(known.clone());
        }
        let stored = self.server.bearer(&self.store.read().await?);
        Ok(self.cached.lock().get_or_insert(stored).clone())
    }

    async fn replace_in_turn(
        &self,
        stale: Option<HeaderValue>,
        challenge: Option<Challenge>,
    ) -> Result<HeaderValue, Error> {
        let queued_at = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        // Otherwise each task in the queue would sit through a timeout of its own, one after another.
        if let Some((failed_at, error)) = &*last_failure
            && queued_at < *failed_at
        {
            return Err(error.clone());
        }
        let outcome = self.replace_stored(stale, challenge).await;
        if let Err(error @ (Error::Unavailable { .. } | Error::Storage { .. })) = &outcome {
            *last_failure = Some((Instant::now(), error.clone()));
        }
        outcome
    }

    async fn replace_stored(
        &self,
        stale: Option<HeaderValue>,
        challenge: Option<Challenge>,
    ) -> Result<HeaderValue, Error> {
        let file = self.store.lock().await?;
        // Read under the lock: whoever held it last may have done the work.
        let stored = self.store.read().await?;
        let mut record = stored.clone();
        let outcome = self.server.renew(&mut record, stale.as_ref(), challenge).await;
        if record != stored {
            file.write(&record).await?;
        }
        let bearer = self.cache(&record);
        outcome?;
        bearer.map(|bearer| bearer.header).ok_or_else(|| Error::NotSignedIn { server: self.server.name.clone() })
    }

    fn cache(&self, record: &Record) -> Option<Bearer> {
        let bearer = self.server.bearer(record);
        *self.cached.lock() = Some(bearer.clone());
        bearer
    }
}
