//! `counterfoil run`.

use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::Result;
use counterfoil::gateway::RunWish;
use counterfoil::runs::Live;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::max_tokens::MaxTokens;
use counterfoil_core::period::Period;
use counterfoil_core::plan::Task;
use counterfoil_core::run::{Allowance, Check};
use uuid::Uuid;

use super::context::{Credentials, check};
use super::{Context, Exit, call, globs, key, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a run that is pinned to today's tools, and print its id
    Start(Box<Options>),
    /// Show a run's ceiling, binding, class and what it has left
    Show { id: Uuid },
    /// List runs, newest last
    List {
        /// Only this many of the newest; 0 is all
        #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Close a run and its children, and cancel their calls
    Close { id: Uuid },
    /// Print a run as one signed line, for `run resume` on another machine
    Export { id: Uuid },
    /// Check that a run has not drifted, taking it in first if it is from another machine
    Resume {
        /// A run's id, or a file from `run export`
        run: PathBuf,
        /// The verifier key of the gateway that exported it, or its file
        #[arg(long, value_parser = key::verifier)]
        key: Option<VerifierKey>,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// The tools that it may call [default: all, and all resources and prompts]
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    tools: Vec<String>,
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    resources: Vec<String>,
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    prompts: Vec<String>,
    /// It may call only tools that the config lists as read_only
    #[arg(long)]
    read_only: bool,
    /// A check that must stay on: `approval` of every write, or the `sandbox` of every local server
    #[arg(long, value_name = "CHECK", num_args = 1.., value_parser = super::word::<Check>)]
    keep: Vec<Check>,
    #[arg(long, value_name = "N")]
    max_calls: Option<u64>,
    /// Further calls wait their turn
    #[arg(long, value_name = "N")]
    max_parallel: Option<NonZeroU64>,
    /// The time for one call
    #[arg(long, value_name = "DURATION")]
    call_time: Option<Period>,
    /// The time in all
    #[arg(long, value_name = "DURATION")]
    time: Option<Period>,
    /// The most tokens in any one result
    #[arg(long, value_name = "N")]
    max_tokens: Option<MaxTokens>,
    /// What it is for, such as '{"id": "t1", "intent": "…", "regions": ["eu"]}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Task::parse(&call::json(text)?))]
    task: Option<Task>,
    /// Make it a child of this run, which it may only narrow, and spends from
    #[arg(long, value_name = "ID")]
    parent: Option<Uuid>,
    /// Make it the successor of this run, on today's tools
    #[arg(long, value_name = "ID", conflicts_with = "parent")]
    after: Option<Uuid>,
    #[command(flatten)]
    credentials: Credentials,
}

pub async fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Start(options) => return start(context, *options).await,
        Command::Resume { run, key } => return resume(context, run, key).await,
        Command::Show { id } => {
            let store = context.store()?;
            let fields = Live::load(&store, id)?.describe(&store)?;
            if context.json { output::json(fields) } else { output::fields(&fields) }?;
        }
        Command::List { limit } => {
            let store = context.store()?;
            for id in store.runs(context.agent.as_deref(), if limit == 0 { u32::MAX } else { limit })?.into_iter().rev()
            {
                let live = Live::load(&store, id)?;
                let fields = live.describe(&store)?;
                if context.json { output::json(fields) } else { output::line(in_brief(&live, &fields)) }?;
            }
        }
        Command::Close { id } => {
            let store = context.store()?;
            Live::load(&store, id)?.close(&store, context.agent())?;
        }
        Command::Export { id } => {
            let store = context.store()?;
            output::line(Live::load(&store, id)?.export(&store)?)?;
        }
    }
    Ok(Exit::Done)
}

async fn start(context: &Context, options: Options) -> Result<Exit> {
    let Options { max_calls, max_parallel, call_time, time, max_tokens, task, parent, after, credentials, .. } =
        options;
    let ceiling = Allowance {
        tools: globs(options.tools)?,
        resources: globs(options.resources)?,
        prompts: globs(options.prompts)?,
        may_write: options.read_only.then_some(false),
        checks: (!options.keep.is_empty()).then(|| options.keep.into_iter().collect()),
        max_calls,
        max_parallel,
        call_time,
        time,
        max_tokens,
    };
    let wish =
        RunWish { ceiling, task, parent, after, is_for_anyone: context.agent.is_none() && credentials.token.is_none() };
    context
        .with_gateway(async |gateway| {
            let caller =
                context.caller(gateway, &credentials, None).await?.in_run(credentials.run.filter(|_| after.is_none()));
            check(gateway, &caller)?;
            let live = gateway.start_run(&caller, wish).await?;
            if live.binding.sees_nothing() {
                tracing::warn!(
                    "this run can see no tool, prompt or server; check its globs against `counterfoil tools`"
                );
            }
            if context.json { output::json(gateway.describe_run(&live)?) } else { output::line(live.run.id) }?;
            Ok(Exit::Done)
        })
        .await
}

async fn resume(context: &Context, run: PathBuf, key: Option<VerifierKey>) -> Result<Exit> {
    context
        .with_gateway(async |gateway| {
            let live = match run.to_string_lossy().parse() {
                Ok(id) => gateway.resume(&counterfoil::gateway::Caller::local(context.agent()), id)?,
                Err(_) => gateway.import_run(key::text_of(&run)?.trim(), key.as_slice()).await?,
            };
            if context.json { output::json(gateway.describe_run(&live)?) } else { output::line(live.run.id) }?;
            Ok(Exit::Done)
        })
        .await
}

fn in_brief(Live { run, binding, .. }: &Live, fields: &Object) -> String {
    let text = |key| fields.str(key).unwrap_or_default();
    let notes = [
        run.is_implicit.then(|| "implicit".into()),
        Some(format!("generation {}", binding.generation)),
        run.parent.map(|parent| format!("child of {parent}")),
        run.after.map(|before| format!("after {before}")),
        fields.get("calls_left").filter(|left| **left != Json::NULL).map(|left| format!("{left} calls left")),
        fields.str("read_from").map(|source| format!("has read {} data from {source}", text("class"))),
        run.tasks.last().map(|task| format!("task {}", task.id)),
    ];
    let (agent, notes) =
        (run.agents.last().map_or("(anyone)", String::as_str), notes.into_iter().flatten().collect::<Vec<_>>());
    format!("{}  {}  {:7}  {agent}  {}", run.id, output::local_time(run.started), text("state"), notes.join(", "))
}
