//! The private file that holds one server's sign-in, and the lock on changing it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use url::Url;

use super::challenge::Scopes;
use super::error::Error;
use super::session::Session;

/// Longer than a renewal takes, so that in practice only a stopped process outlasts it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    pub session: Option<Session>,
    /// From the server's challenges since the last login. The next login needs both, since a
    /// server may challenge only some requests.
    pub wanted_scopes: Scopes,
    pub resource_metadata: Option<Url>,
}

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    path: PathBuf,
}

/// The right to change the file, until it is dropped.
pub struct Locked<'a> {
    store: &'a Store,
    _lock: File,
}

impl Store {
    /// The file is named after both the server and its URL: two servers at one URL can be two
    /// accounts, and a changed URL never finds the old tokens.
    pub fn new(folder: PathBuf, server_name: &str, url: &Url) -> Self {
        let key = digest(&SHA256, format!("{url} {server_name}").as_bytes());
        let path = folder.join(hex::encode(key)).with_extension("json");
        Self { folder, path }
    }

    /// Needs no lock, as the file is only ever replaced whole.
    pub async fn read(&self) -> Result<Record, Error> {
        let Some(bytes) = self.blocking(|store| if_present(fs::read(&store.path))).await? else {
            return Ok(Record::default());
        };
        Ok(serde_json::from_slice(&bytes).unwrap_or_else(|_| {
            tracing::warn!("the sign-in file {} is damaged; a login will replace it", self.path.display());
            Record::default()
        }))
    }

    pub async fn lock(&self) -> Result<Locked<'_>, Error> {
        let lock = self.blocking(Self::open_lock_file).await?;
        let started = Instant::now();
        // Polled, because a thread that blocks on a lock cannot be called off.
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Locked { store: self, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(self.error(error)),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_TIMEOUT => {
                    return Err(self.error("another counterfoil process keeps it locked; resume or end that one"));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
            }
        }
    }

    /// Never removed: a process waiting on a removed file would get a lock that excludes nobody.
    fn open_lock_file(&self) -> io::Result<File> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        folder.mode(0o700);
        folder.recursive(true).create(&self.folder)?;
        create_private(&self.path.with_extension("lock"))
    }

    /// One fixed name is enough under the lock, and leaves no litter of tokens after a crash.
    fn draft(&self) -> PathBuf {
        self.path.with_extension("new")
    }

    fn sync_folder(&self) -> io::Result<()> {
        if cfg!(unix) { File::open(&self.folder)?.sync_all() } else { Ok(()) }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&store)).await;
        outcome.map_err(|_| Error::Interrupted)?.map_err(|error| self.error(error))
    }

    fn error(&self, cause: impl ToString) -> Error {
        Error::Storage { path: self.path.clone(), cause: cause.to_string() }
    }
}

impl Locked<'_> {
    /// Replaces the file atomically, and returns once that is on disk.
    pub async fn write(&self, record: &Record) -> Result<(), Error> {
        let bytes = serde_json::to_vec_pretty(record).map_err(|error| self.store.error(error))?;
        let replace = move |store: &Store| {
            let mut draft = create_private(&store.draft())?;
            draft.write_all(&bytes)?;
            draft.sync_all()?;
            fs::rename(store.draft(), &store.path)?;
            store.sync_folder()
        };
        self.store.blocking(replace).await
    }

    pub async fn remove(&self) -> Result<(), Error> {
        let remove = |store: &Store| {
            if_present(fs::remove_file(store.draft()))?;
            if_present(fs::remove_file(&store.path))?;
            store.sync_folder()
        };
        self.store.blocking(remove).await
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true).create(true).truncate(true).open(path)
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
