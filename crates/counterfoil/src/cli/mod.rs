//! The command line.

mod approvals;
mod call;
mod context;
mod diagnostics;
mod handoff;
mod init;
mod key;
mod lock;
mod log;
mod login;
mod output;
mod plan;
mod plugin;
mod run;
mod serve;
mod status;
mod stop;
mod token;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use counterfoil::config::ConfigError;
use counterfoil::handoff::HandoffError;
use counterfoil::runs::Unusable;
use counterfoil_core::rules::Globs;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use self::context::Context;

/// A gateway between AI agents and their tools, with a signed receipt for every call.
#[derive(Parser)]
#[command(name = "counterfoil", version, after_help = EXIT_STATUSES)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUSES: &str = "Exit status: 0 done, 1 failed, 2 bad usage or config, 3 refused, 4 waiting for approval.";

#[derive(Subcommand)]
enum Command {
    /// Move your MCP clients' servers behind the gateway
    Init(init::Options),
    /// Run the gateway, over stdio or HTTP
    Serve(serve::Options),
    /// List the tools that the agent could call
    Tools(context::Credentials),
    /// Call a tool, under the rules and with a receipt
    Call(Box<call::Options>),
    /// Judge a call without making it, and print a nonce for it
    Preflight(Box<call::Aim>),
    /// Explain a call without making it: the rules that match, each target, and why
    Plan(Box<call::Aim>),
    /// Start, show and close runs, which pin a task's tools and bound its powers
    #[command(subcommand)]
    Run(Box<run::Command>),
    /// Give another agent a task, or take one
    Handoff(Box<handoff::Options>),
    /// Show the calls that wait for approval
    Approvals(approvals::ListOptions),
    /// Approve a waiting call
    Approve(approvals::ApproveOptions),
    /// Reject a waiting call
    Reject(approvals::Ballot),
    /// List or withdraw what has been allowed ahead
    Grants(approvals::GrantOptions),
    /// Cancel and refuse all calls, in every gateway on this state folder
    Stop,
    /// Allow calls again
    Resume,
    /// Start each server, and show how it is doing
    Status,
    /// Pin each server's code and definitions in counterfoil.lock
    Lock(lock::Options),
    /// Show, prove and verify what has happened
    Log(Box<log::Options>),
    /// Issue, delegate, inspect and revoke tokens
    #[command(subcommand)]
    Token(Box<token::Command>),
    /// Make a key for a holder or an approver, or rotate the gateway's
    #[command(subcommand)]
    Key(key::Command),
    /// Sign, verify and check plugins
    #[command(subcommand)]
    Plugin(Box<plugin::Command>),
    /// Sign in to a remote server
    Login(login::Options),
    /// Forget the sign-in to a remote server
    Logout { server: String },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Refused = 3,
    Waiting = 4,
}

/// An error with an exit status other than that of failure.
#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Refused(String),
}

pub fn main() -> ExitCode {
    let Cli { context, command } = Cli::parse();
    let _flush_on_exit = diagnostics::install(matches!(command, Command::Serve(_)));
    let exit = run(&context, command).unwrap_or_else(|error| {
        // Whoever was reading, `head` perhaps, has seen enough.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return Exit::Done;
        }
        tracing::error!("{error:#}");
        match error.downcast_ref() {
            None if let Some(HandoffError { fault, .. }) = error.downcast_ref() => handoff::exit_for(*fault),
            Some(Mistake::Refused(_)) => Exit::Refused,
            Some(Mistake::Usage(_)) => Exit::Usage,
            None if error.is::<ConfigError>() => Exit::Usage,
            None if error.downcast_ref().is_some_and(|it| !matches!(it, Unusable::Store(_) | Unusable::Unknown(_))) => {
                Exit::Refused
            }
            None => Exit::Failed,
        }
    });
    ExitCode::from(exit as u8)
}

fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Init(options) => block_on(init::run(context, options)),
        Command::Serve(options) => block_on(serve::run(context, options)),
        Command::Tools(options) => block_on(call::list(context, options)),
        Command::Call(options) => block_on(call::run(context, *options)),
        Command::Status => block_on(status::run(context)),
        Command::Lock(options) => block_on(lock::run(context, options)),
        Command::Log(options) => log::run(context, *options),
        Command::Preflight(aim) => block_on(call::preflight(context, *aim)),
        Command::Plan(aim) => block_on(plan::run(context, *aim)),
        Command::Run(command) => block_on(run::run(context, *command)),
        Command::Handoff(options) => block_on(handoff::run(context, *options)),
        Command::Approvals(options) => approvals::list(context, &options),
        Command::Approve(options) => approvals::approve(context, options),
        Command::Reject(ballot) => approvals::reject(context, &ballot),
        Command::Grants(options) => approvals::grants(context, &options),
        Command::Stop => stop::set(context, true),
        Command::Resume => stop::set(context, false),
        Command::Token(command) => token::run(context, *command),
        Command::Key(command) => key::run(context, command),
        Command::Plugin(command) => block_on(plugin::run(context, *command)),
        Command::Login(options) => block_on(login::login(context, options)),
        Command::Logout { server } => block_on(login::logout(context, &server)),
    }
}

fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.to_lowercase().into_deserializer())
}

/// One thread relays faster than several, which would hand each call back and forth. The store has its own.
fn block_on(command: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of a terminal may never return.
    runtime.shutdown_background();
    outcome
}

/// What a repeatable option was given, or none if it was left out.
fn globs(patterns: Vec<String>) -> Result<Option<Globs>, Mistake> {
    (!patterns.is_empty()).then(|| Globs::new(patterns)).transpose().map_err(|error| Mistake::Usage(error.to_string()))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_commands_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
