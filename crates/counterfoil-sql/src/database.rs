//! Opens the database so that no statement can change it, or anything else.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use counterfoil_plugin::{Call, Failure};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

/// Of one value, and roughly of a whole answer.
pub const MAX_BYTES: u32 = 8 << 20;
/// The pragmas whose argument is a name to look up. Others would set something, some for the whole process.
const LOOKUPS: [&str; 7] =
    ["table_list", "table_info", "table_xinfo", "index_list", "index_info", "index_xinfo", "foreign_key_list"];

pub struct Database {
    pub connection: Connection,
    path: PathBuf,
    /// When it was last changed, if it is being read without a lock.
    unlocked_since: Option<SystemTime>,
}

impl Database {
    pub fn open(call: &Call) -> Result<Self, Failure> {
        let given = PathBuf::from(
            std::env::args_os().nth(1).ok_or(Failure::new("no_database", "name a SQLite file in `args`"))?,
        );
        let unreadable = |error: String| {
            Failure::new("no_database", format!("{}: {error}; is it in `sandbox.read`?", given.display()))
        };
        let path = given.canonicalize().map_err(|error| unreadable(error.to_string()))?;
        let mut uri = url::Url::from_file_path(&path).map_err(|()| unreadable("its path is not absolute".into()))?;
        let connect = |uri: &url::Url| {
            let connection = Connection::open_with_flags(
                uri.as_str(),
                OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
            )?;
            connection.query_one("PRAGMA schema_version", [], |_| Ok(())).map(|()| connection)
        };
        let (connection, unlocked_since) = match connect(&uri) {
            // To lock a database in WAL mode that nobody has open, SQLite would have to make files beside it.
            Err(error)
                if error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_READONLY_DIRECTORY)
                    && !has_wal(&path) =>
            {
                let since = path.metadata()?.modified()?;
                uri.set_query(Some("immutable=1"));
                (connect(&uri), Some(since))
            }
            connection => (connection, None),
        };
        let mut connection = connection.map_err(|error| unreadable(error.to_string()))?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_BYTES.cast_signed())?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.progress_handler(10_000, Some(call.cancellation()))?;
        connection.authorizer(Some(authorize))?;
        Ok(Self { connection, path, unlocked_since })
    }

    /// What was read without a lock counts only if no writer came meanwhile.
    pub fn check_undisturbed(&self) -> Result<(), Failure> {
        match self.unlocked_since {
            Some(since) if has_wal(&self.path) || self.path.metadata()?.modified()? != since => {
                Err(Failure::new("busy", "the database changed while it was read; try again").retryable())
            }
            _ => Ok(()),
        }
    }
}

fn has_wal(database: &Path) -> bool {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    Path::new(&name).exists()
}

/// SQLite counts setting a pragma as read-only.
fn authorize(request: AuthContext) -> Authorization {
    match request.action {
        AuthAction::Pragma { pragma_name, pragma_value: Some(_) }
            if !LOOKUPS.contains(&&*pragma_name.to_lowercase()) =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    }
}
