//! `counterfoil handoff`.

mod draft;
mod render;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use counterfoil::gateway::{Call, Desk, Gateway, summary};
use counterfoil::handoff::{Fault, Operation};
use counterfoil::mcp::Dialect;
use counterfoil_core::content::ContentId;
use counterfoil_core::evidence::call_digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::period::Period;
use counterfoil_core::plan::Class;
use serde_json::json;
use uuid::Uuid;

use super::context::{Credentials, check};
use super::{Context, Exit, Mistake, key, output};

#[derive(clap::Args)]
#[command(mut_args = |arg| arg.global(true))]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put a task in an agent's inbox, and print its id
    Send(Box<draft::Task>),
    /// Take the next capsule under a lease; print nothing if there is none
    Take {
        /// How long it is yours [default: 60s]
        #[arg(long, value_name = "DURATION")]
        lease: Option<Period>,
        /// Acknowledge it at once, with no lease
        #[arg(long, conflicts_with = "lease")]
        ack: bool,
        /// Wait this long for one
        #[arg(long, value_name = "DURATION")]
        wait: Option<Period>,
        /// Take only a reply to this capsule
        #[arg(long, value_name = "ID")]
        reply_to: Option<ContentId>,
    },
    /// Answer a task. With its lease, acknowledge it too
    Reply(Box<draft::Reply>),
    /// Mark a capsule as done
    Ack(Held),
    /// Give a capsule back. After three attempts it is a dead letter
    Nack {
        #[command(flatten)]
        held: Held,
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Make it a dead letter at once
        #[arg(long)]
        quarantine: bool,
    },
    /// Keep a capsule for longer
    Extend {
        #[command(flatten)]
        held: Held,
        /// From now [default: 60s]
        #[arg(long = "for", value_name = "DURATION")]
        time: Option<Period>,
    },
    /// List the inbox
    List {
        /// Its dead letters instead
        #[arg(long)]
        dead: bool,
        /// Every agent's
        #[arg(long)]
        all: bool,
    },
    /// Show a capsule, what has become of it, and which of its files have changed since
    Show { id: ContentId },
    /// Print a note or a file of a capsule
    Fetch { digest: ContentId },
    /// Put a dead letter back in the inbox
    Requeue { id: ContentId },
    /// Discard a dead letter
    Drop { id: ContentId },
    /// Print a capsule with its content as one signed line, for another gateway
    Export { id: ContentId },
    /// Queue an export of a gateway in handoff.gateways
    Import { file: PathBuf },
}

#[derive(clap::Args)]
struct Held {
    id: ContentId,
    /// From `take`
    #[arg(long)]
    lease: Uuid,
}

struct Session<'a> {
    context: &'a Context,
    credentials: &'a Credentials,
    gateway: &'a Arc<Gateway>,
}

pub async fn run(context: &Context, Options { command, credentials }: Options) -> Result<Exit> {
    let command = async |gateway: &Arc<Gateway>| {
        Session { context, credentials: &credentials, gateway }.run(command).await.map(|()| Exit::Done)
    };
    context.with_gateway_of(context.config_if_any()?, command).await
}

pub fn exit_for(fault: Fault) -> Exit {
    match fault {
        Fault::Invalid => Exit::Usage,
        Fault::Refused | Fault::Conflict | Fault::Full => Exit::Refused,
        Fault::Waiting => Exit::Waiting,
        Fault::Unknown | Fault::Unavailable => Exit::Failed,
    }
}

impl Session<'_> {
    async fn run(&self, command: Command) -> Result<()> {
        let as_json = self.context.json;
        let (operation, arguments) = match command {
            Command::Send(task) => (Operation::Send, self.signed(task.draft()?).await?),
            Command::Reply(reply) => (Operation::Reply, self.signed(reply.draft()?).await?),
            Command::Take { lease, ack, wait, reply_to } => {
                (Operation::Take, given(json!({"lease_time": lease, "ack": ack, "wait": wait, "reply_to": reply_to})))
            }
            Command::Ack(Held { id, lease }) => (Operation::Ack, given(json!({"id": id, "lease": lease}))),
            Command::Nack { held: Held { id, lease }, reason, quarantine } => {
                (Operation::Nack, given(json!({"id": id, "lease": lease, "reason": reason, "quarantine": quarantine})))
            }
            Command::Extend { held: Held { id, lease }, time } => {
                (Operation::Extend, given(json!({"id": id, "lease": lease, "lease_time": time})))
            }
            Command::List { dead, all } if all || self.credentials.token.is_none() => {
                let (desk, own) =
                    (self.owners_desk(None).await?, counterfoil_core::capsule::address(&[self.context.agent().into()]));
                let letters = desk.letters((!all).then_some(&own), Some(dead)).await?;
                return Ok(render::list(letters.iter().map(|filed| summary(filed, Class::Restricted)), as_json)?);
            }
            Command::List { dead, .. } => (Operation::List, given(json!({"dead": dead}))),
            Command::Show { id } => (Operation::Show, given(json!({"id": id}))),
            Command::Fetch { digest } => (Operation::Fetch, given(json!({"digest": digest}))),
            Command::Requeue { id } => (Operation::Requeue, given(json!({"id": id}))),
            Command::Drop { id } => (Operation::Drop, given(json!({"id": id}))),
            Command::Export { id } => return Ok(output::line(self.owners_desk(Some(id)).await?.export(id)?)?),
            Command::Import { file } => {
                let file = if file.as_os_str() == "-" { "/dev/stdin".into() } else { file };
                let sent = self.owners_desk(None).await?.import(key::text_of(&file)?.trim()).await?;
                return render::answer(Operation::Send, sent, as_json);
            }
        };
        render::answer(operation, self.perform(operation, arguments.into()).await?, as_json)
    }

    /// A token's bearer calls the tool, under the rules.
    async fn perform(&self, operation: Operation, arguments: Json) -> Result<Object> {
        if self.credentials.token.is_none() {
            let is_about_any = matches!(operation, Operation::Show | Operation::Requeue | Operation::Drop);
            let id = arguments.get("id").filter(|_| is_about_any).and_then(|id| id.decode());
            return Ok(self.owners_desk(id).await?.perform(operation, &arguments).await?);
        }
        let digest = call_digest("tools/call", operation.name(), &arguments);
        let caller = self.context.caller(self.gateway, self.credentials, Some(digest)).await?;
        let call = Call::tool(operation.name(), arguments).via("cli", None);
        Ok(self.gateway.access(caller, Dialect::default(), None)?.handoff(call).await?)
    }

    async fn signed(&self, (draft, key_file): (Object, Option<PathBuf>)) -> Result<Object> {
        match key_file {
            Some(file) => draft::sealed(&draft, &self.desk().await?, &key::private(&file)?),
            None => Ok(draft),
        }
    }

    async fn desk(&self) -> Result<Desk> {
        let caller = self.context.caller(self.gateway, self.credentials, None).await?;
        check(self.gateway, &caller)?;
        Ok(self.gateway.desk(caller).await?)
    }

    /// With no `--agent`, a command about one capsule is for the inbox that has it.
    async fn owners_desk(&self, about: Option<ContentId>) -> Result<Desk> {
        match (&self.credentials.token, about.filter(|_| self.context.agent.is_none())) {
            (Some(_), _) => Err(Mistake::Refused("only the owner can do this, so leave out the token".into()))?,
            (None, Some(id)) => Ok(self.desk().await?.of_recipient(id)?),
            (None, None) => self.desk().await,
        }
    }
}

/// Less the options that were left out.
fn given(members: serde_json::Value) -> Object {
    Json::from(members).as_object().unwrap_or_default().without_nulls()
}
