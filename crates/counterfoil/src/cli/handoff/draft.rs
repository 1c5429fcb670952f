//! A capsule's draft, from the command line.

use std::fs::File;
use std::io::Read;
use std::path::{self, PathBuf};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::config::Limits;
use counterfoil::gateway::Desk;
use counterfoil_core::budget::Money;
use counterfoil_core::capsule::{Account, Note, Spend};
use counterfoil_core::content::ContentId;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::jws;
use counterfoil_core::keys::SigningKey;
use counterfoil_core::period::Period;
use counterfoil_core::plan::Class;
use counterfoil_core::run::Allowance;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::given;
use crate::cli::{Mistake, globs, word};

#[derive(clap::Args)]
pub struct Task {
    #[arg(long, value_name = "AGENT")]
    to: String,
    /// In a few words
    #[arg(long, value_name = "TEXT")]
    task: String,
    /// The capsule whose work this goes on with
    #[arg(long, value_name = "ID")]
    parent: Option<ContentId>,
    /// Wait this long for the reply, and print that
    #[arg(long, value_name = "DURATION")]
    wait: Option<Period>,
    /// Lend these of your tools, by a token for a child run
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    tools: Vec<String>,
    /// The calls that it may make with them
    #[arg(long, value_name = "N", requires = "tools")]
    max_calls: Option<u64>,
    /// The money that is left to it, such as 250USD for $2.50
    #[arg(long, value_name = "AMOUNT")]
    money: Option<Money>,
    /// The model tokens that are left to it
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// The time that is left to it
    #[arg(long, value_name = "DURATION")]
    time: Option<Period>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Reply {
    id: ContentId,
    /// How it went, in a few words
    #[arg(long, value_name = "TEXT", alias = "task")]
    summary: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// details, outcome, acceptance, findings, decisions, doubts, tried, quality, policy, contract or result
    #[arg(long = "note", value_name = "KIND=TEXT", value_parser = note)]
    notes: Vec<(String, String)>,
    #[arg(long = "file", value_name = "PATH", num_args = 1..)]
    files: Vec<PathBuf>,
    #[arg(long, value_name = "PATH", num_args = 1..)]
    evidence: Vec<PathBuf>,
    /// Carry only what differs from this capsule's notes and files, and keep the rest
    #[arg(long, value_name = "ID")]
    base: Option<ContentId>,
    /// Acknowledge its parent, which is held under this lease, in the same step
    #[arg(long)]
    lease: Option<Uuid>,
    /// public, internal, confidential or restricted
    #[arg(long, value_parser = word::<Class>)]
    class: Option<Class>,
    /// It expires after this long
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Period>,
    /// Any new text, to send the same task again
    #[arg(long, value_name = "TEXT")]
    nonce: Option<String>,
    /// The model tokens that you have used
    #[arg(long, value_name = "N")]
    used_tokens: Option<u64>,
    #[arg(long, value_name = "AMOUNT")]
    used_money: Option<Money>,
    #[arg(long, value_name = "DURATION")]
    used_time: Option<Period>,
    /// Sign it with this key, which handoff.keys must have for the agent
    #[arg(long, value_name = "FILE")]
    sign: Option<PathBuf>,
}

/// The arguments, and the key that is to sign what they make.
type Drafted = (Object, Option<PathBuf>);

impl Task {
    pub fn draft(self) -> Result<Drafted> {
        let Self { to, task, parent, wait, max_calls, money, tokens, .. } = self;
        let authority =
            globs(self.tools)?.map(|tools| Allowance { tools: Some(tools), max_calls, ..Allowance::default() });
        let own = json!({"to": to, "task": task, "parent": parent, "wait": wait, "authority": authority});
        self.common.draft(own, Spend { tokens, money, seconds: self.time.map(seconds) })
    }
}

impl Reply {
    pub fn draft(self) -> Result<Drafted> {
        self.common.draft(json!({"id": self.id, "summary": self.summary}), Spend::default())
    }
}

impl Common {
    fn draft(self, own: Value, left: Spend) -> Result<Drafted> {
        let Self { base, lease, class, ttl, nonce, .. } = self;
        let used = Spend { tokens: self.used_tokens, money: self.used_money, seconds: self.used_time.map(seconds) };
        let mut notes = std::collections::BTreeMap::<_, Vec<_>>::new();
        self.notes.into_iter().for_each(|(kind, line)| notes.entry(kind).or_default().push(line));
        let shared = json!({
            "notes": notes, "files": enclosed(&self.files)?, "evidence": enclosed(&self.evidence)?, "base": base,
            "lease": lease, "class": class, "ttl": ttl, "nonce": nonce, "budget": Account { used, left },
        });
        Ok((given(own).merged(&given(shared)), self.sign))
    }
}

/// The arguments that send what this draft makes, signed with the agent's own key.
pub fn sealed(draft: &Object, desk: &Desk, key: &SigningKey) -> Result<Object> {
    let composed = desk.compose(&draft.to_json())?;
    let blobs: Vec<_> = composed.blobs.iter().map(|blob| in_base64(&blob.bytes)).collect();
    let kept: Object =
        ["id", "lease", "wait"].into_iter().filter_map(|key| Some((key, draft.get(key)?.clone()))).collect();
    Ok(kept
        .with("to", composed.to.as_str())
        .with("capsule", jws::sign(&composed.capsule, key).as_str())
        .with("blobs", Json::of(&blobs)))
}

/// By their absolute paths, so that the recipient can look at the same files.
fn enclosed(paths: &[PathBuf]) -> Result<Map<String, Value>, Mistake> {
    let (most, mut all) = (Limits::default().message_bytes, Map::new());
    for path in paths {
        let (mut bytes, unreadable) =
            (Vec::new(), |error| Mistake::Usage(format!("cannot read {}: {error}", path.display())));
        if File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes)).map_err(unreadable)?
            > most
        {
            return Err(Mistake::Refused(format!(
                "{} is too long for a capsule: more than {most} bytes",
                path.display()
            )));
        }
        all.insert(path::absolute(path).map_err(unreadable)?.to_string_lossy().into(), in_base64(&bytes));
    }
    Ok(all)
}

fn in_base64(bytes: &[u8]) -> Value {
    json!({"base64": BASE64_STANDARD.encode(bytes)})
}

fn note(text: &str) -> Result<(String, String), String> {
    let (kind, line) = text.split_once('=').ok_or("expected KIND=TEXT, such as acceptance=\"the tests pass\"")?;
    word::<Note>(kind).map(|_| (kind.to_lowercase(), line.into())).map_err(|error| error.to_string())
}

fn seconds(time: Period) -> u64 {
    time.duration().as_secs()
}
