//! `counterfoil approvals`, `approve`, `reject` and `grants`.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use counterfoil::approvals::{self, AnswerError, Answered, GRANT_LASTS, Similar, Watching, view};
use counterfoil::state::actor;
use counterfoil_core::approval::{Answer, Grant};
use counterfoil_core::event::Action;
use counterfoil_core::json::Json;
use counterfoil_core::period::Period;
use counterfoil_store::Pending;
use jiff::Timestamp;
use uuid::Uuid;

use super::{Context, Exit, Mistake, key, output};

const FOLLOW_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct ListOptions {
    /// Only this one
    id: Option<Uuid>,
    /// Keep showing calls as they come. While this runs, calls wait for your answer
    #[arg(long, short, conflicts_with = "id")]
    follow: bool,
    /// Print only the signed proposal, to sign it elsewhere
    #[arg(long, requires = "id")]
    proposal: bool,
}

#[derive(clap::Args)]
pub struct Ballot {
    id: Uuid,
    /// An approver's key: from `key new`, or any that `ssh-keygen -Y sign` can use [default: the owner's]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A signature over the proposal that was made elsewhere
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    signature: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ApproveOptions {
    #[command(flatten)]
    ballot: Ballot,
    /// Also allow calls like this: the same agent and tool, in the same folders or on the same hosts, for an hour
    #[arg(long)]
    similar: bool,
    /// Allow calls like this for this long
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<Period>,
    /// Allow calls like this anywhere under this folder
    #[arg(long, value_name = "DIR")]
    under: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct GrantOptions {
    #[command(subcommand)]
    command: Option<GrantCommand>,
}

#[derive(clap::Subcommand)]
enum GrantCommand {
    /// End a grant before its time
    Withdraw { id: Uuid },
}

pub fn list(context: &Context, options: &ListOptions) -> Result<Exit> {
    let store = context.store()?;
    if let Some(id) = options.id {
        let pending = approvals::find(&store, id)?;
        if options.proposal {
            output::line(&pending.signed)?
        } else {
            show(context, &pending)?
        };
        return Ok(Exit::Done);
    }
    let (_watching, mut shown) = (
        options.follow.then(|| Ok::<_, anyhow::Error>(Watching::begin(&context.state()?)?)).transpose()?,
        HashSet::new(),
    );
    if options.follow {
        output::note("Watching for calls that need approval.");
    }
    loop {
        let waiting = approvals::waiting(&store)?;
        waiting.iter().filter(|pending| !shown.contains(&pending.proposal.id)).try_for_each(|it| show(context, it))?;
        shown = waiting.iter().map(|pending| pending.proposal.id).collect();
        if !options.follow {
            if shown.is_empty() && !context.json {
                output::note("No call is waiting for approval.");
            }
            return Ok(Exit::Done);
        }
        std::thread::sleep(FOLLOW_POLL);
    }
}

fn show(context: &Context, pending: &Pending) -> Result<()> {
    if context.json {
        return Ok(output::json(view::json(pending))?);
    }
    let ending = [
        format!("  Until: {}", output::local_time(pending.proposal.deadline)),
        format!("  {}", view::command(pending)),
        String::new(),
    ];
    Ok(view::lines(pending).into_iter().chain(ending).try_for_each(output::line)?)
}

pub fn approve(context: &Context, ApproveOptions { ballot, similar, lasts, under }: ApproveOptions) -> Result<Exit> {
    let under = under.map(std::path::absolute).transpose()?.map(|folder| folder.to_string_lossy().into());
    let wants_grant = similar || lasts.is_some() || under.is_some();
    cast(context, &ballot, Answer::Approve, wants_grant.then(|| Similar { lasts: lasts.unwrap_or(GRANT_LASTS), under }))
}

pub fn reject(context: &Context, ballot: &Ballot) -> Result<Exit> {
    cast(context, ballot, Answer::Reject, None)
}

fn cast(context: &Context, ballot: &Ballot, answer: Answer, similar: Option<Similar>) -> Result<Exit> {
    let store = context.store()?;
    let pending = approvals::find(&store, ballot.id)?;
    if !context.json {
        view::lines(&pending).iter().for_each(output::note);
    }
    let signature = match (&ballot.key, &ballot.signature) {
        (Some(path), _) if key::text_of(path)?.trim_start().starts_with('{') => {
            answer.sign(&pending.signed, &key::private(path)?)
        }
        (Some(path), _) => ssh_signature(path, answer, &pending.signed)?,
        (_, Some(path)) => key::text_of(path)?,
        (None, None) => approvals::owners_signature(&context.state()?, &pending, answer).map_err(as_exit)?,
    };
    if pending.proposal.vote(&pending.signed, &signature, Timestamp::now()).is_ok_and(|vote| vote.answer != answer) {
        Err(Mistake::Usage("that signature gives the opposite answer".into()))?;
    }
    let Answered { pending, grant } = approvals::answer(&store, pending, &signature, similar).map_err(as_exit)?;
    if context.json {
        output::json(view::json(&pending).with("grant", Json::of(&grant)))?;
        return Ok(Exit::Done);
    }
    output::line(match answer {
        Answer::Reject => "Rejected.".into(),
        Answer::Approve if pending.is_approved() => {
            "Approved. It runs if it is still waiting, or when it is made again.".into()
        }
        Answer::Approve => format!("Signed. It still needs {}.", pending.proposal.question.who_decides()),
    })?;
    grant.iter().try_for_each(|grant| output::line(describe(grant)))?;
    Ok(Exit::Done)
}

/// `ssh-keygen` knows agents, passphrases and hardware keys.
fn ssh_signature(key: &Path, answer: Answer, proposal: &str) -> Result<String> {
    let mut command = Command::new("ssh-keygen");
    command
        .args(["-q", "-Y", "sign", "-n", answer.namespace(), "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot run ssh-keygen")?;
    // If it has ended already, its status says more than this would.
    let _ = child.stdin.take().map(|mut input| input.write_all(proposal.as_bytes()));
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "ssh-keygen could not sign with {}", key.display());
    Ok(String::from_utf8(output.stdout)?)
}

pub fn grants(context: &Context, options: &GrantOptions) -> Result<Exit> {
    let store = context.store()?;
    let standing = store.standing()?;
    let mut current = standing.grants.iter().filter(|grant| Timestamp::now() < grant.expires);
    match options.command {
        Some(GrantCommand::Withdraw { id }) => {
            ensure!(current.any(|grant| grant.id == id), "there is no grant {id}");
            store.enact(&actor(context.agent()), Action::Withdraw { grant: id })?;
        }
        None if context.json => current.try_for_each(|grant| output::json(Json::of(grant)))?,
        None => current.try_for_each(|grant| output::line(describe(grant)))?,
    }
    Ok(Exit::Done)
}

fn describe(grant: &Grant) -> String {
    let (agent, until) = (grant.agents.last().map_or("", String::as_str), output::local_time(grant.expires));
    format!("{}  {} allows {agent} to call {}, until {until}", grant.id, grant.approver, grant.describe())
}

fn as_exit(error: AnswerError) -> anyhow::Error {
    match error {
        AnswerError::Unknown(_) | AnswerError::Store(_) => error.into(),
        refusal => Mistake::Refused(refusal.to_string()).into(),
    }
}
