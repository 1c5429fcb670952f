//! `counterfoil log`.

mod export;
mod history;
mod render;
mod totals;
mod verify;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use counterfoil::state::actor;
use counterfoil_core::event::Erased;
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::period::Period;
use counterfoil_store::{MissingCheckpoint, Reader, Row};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde_json::json;

use super::{Context, Exit, Mistake, output};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    history: history::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show one receipt, by its id or its number
    Show { id: String },
    /// Print a receipt's proof (C2SP tlog-proof), which anyone with the key can check
    Prove { id: String },
    /// Print the signed head of the log
    Checkpoint {
        /// If the checkpoint file is lost, trust the log as it is and sign a new one
        #[arg(long)]
        accept: bool,
    },
    /// Print the key that verifies the log
    Key {
        /// Every key that it has had, the oldest first
        #[arg(long)]
        all: bool,
    },
    /// Write the log as C2SP tiles, without any arguments
    Export { dir: PathBuf },
    /// Remove readable arguments, the whole of results that were cut, and settled capsules, for good. The receipts stay, and still verify
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Erase {
        /// Of this receipt
        #[arg(group = "which")]
        id: Option<String>,
        /// Of calls before this time, or longer ago than this, such as 30d
        #[arg(long, value_name = "TIME", value_parser = moment, group = "which")]
        before: Option<Timestamp>,
        /// Of every call so far
        #[arg(long, group = "which")]
        all: bool,
    },
    /// Check the whole log; or, with only a key, a proof or an export
    Verify(verify::Options),
}

pub fn run(context: &Context, options: Options) -> Result<Exit> {
    let open = || Log::open(context, MissingCheckpoint::Refuse);
    match options.command {
        None => history::show(context, &open()?, options.history)?,
        Some(Command::Show { id }) => {
            let log = open()?;
            render::in_full(&log.find(&id)?, &log.reader, context.json)?;
        }
        Some(Command::Prove { id }) => {
            let log = open()?;
            output::text(&log.sound()?.prove(&log.find(&id)?, &log.key()?)?.to_string())?;
        }
        Some(Command::Checkpoint { accept }) => {
            let log = if accept { Log::open(context, MissingCheckpoint::Accept) } else { open() }?;
            let (checkpoint, note) = log.sound()?.checkpoint(&log.key()?)?;
            let as_json = json!({"size": checkpoint.size, "root": checkpoint.root, "note": note});
            if context.json { output::json(as_json) } else { output::text(&note) }?;
        }
        Some(Command::Key { all }) => {
            let keys = open()?.reader.keys()?;
            for key in keys.iter().skip(if all { 0 } else { keys.len() - 1 }) {
                if context.json { output::json(json!({"vkey": key, "jwk": key.to_jwk()})) } else { output::line(key) }?;
            }
        }
        Some(Command::Export { dir }) => export::write(&open()?, &dir)?,
        Some(Command::Erase { id, before, .. }) => erase(context, &open()?, id, before)?,
        Some(Command::Verify(options)) => verify::run(context, options)?,
    }
    Ok(Exit::Done)
}

/// The log, recovered and with a checkpoint over all of it, as far as its condition allows.
struct Log {
    reader: Reader,
    flaw: Option<counterfoil_store::Error>,
}

impl Log {
    /// A log that fails its check can still be read, since that is when people most need to.
    fn open(context: &Context, if_missing: MissingCheckpoint) -> Result<Self> {
        let state = context.state()?;
        let flaw = state.open_store(if_missing).err();
        let reader = Reader::open(state.folder()).map_err(|error| flaw.clone().unwrap_or(error));
        let reader = reader.with_context(|| format!("cannot open the log in {}", state.folder().display()))?;
        Ok(Self { reader, flaw })
    }

    fn key(&self) -> Result<VerifierKey> {
        self.reader.keys()?.pop().context("the log has no key")
    }

    fn sound(&self) -> Result<&Reader> {
        self.flaw.clone().map_or(Ok(&self.reader), |flaw| Err(flaw.into()))
    }

    fn find(&self, id: &str) -> Result<Row> {
        let row = match (id.parse(), id.trim_start_matches('#').parse()) {
            (Ok(id), _) => self.reader.find(id)?,
            (_, Ok(index)) => self.reader.row(index)?,
            _ => Err(Mistake::Usage(format!("`{id}` is neither a receipt's id nor its number")))?,
        };
        row.with_context(|| format!("the log has no receipt {id}"))
    }
}

fn erase(context: &Context, log: &Log, id: Option<String>, before: Option<Timestamp>) -> Result<()> {
    let erased = match id {
        Some(id) => Erased::Receipt(log.find(&id)?.entry()?.id()),
        None => before.map_or(Erased::All, Erased::Before),
    };
    let actor = actor(context.agent());
    let count = context.store()?.erase(&actor, erased);
    let count = count.context("the erasure did not finish; run it again")?;
    if let open @ 1.. = log.reader.open_calls()? {
        tracing::warn!("{open} calls are still open, and keep their arguments; erase again when they have finished");
    }
    let as_json = json!({"id": actor.event, "erased": count});
    Ok(if context.json {
        output::json(as_json)
    } else {
        output::line(format_args!("Erased the arguments of {count} calls."))
    }?)
}

/// A time, a local date or date and time, or a length of time ago.
fn moment(text: &str) -> Result<Timestamp, String> {
    let local = || Some(text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.duration()).ok();
    text.parse()
        .ok()
        .or_else(local)
        .or_else(ago)
        .ok_or("expected a time, such as 2027-01-31, 2027-01-31T09:00 or 2h".into())
}
