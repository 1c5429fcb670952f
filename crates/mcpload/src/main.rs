//! A load driver and a near-zero-cost server for measuring MCP gateways.

mod answer;
mod cycle;
mod drive;
mod edge;
mod endpoint;
mod flush;
mod http_client;
mod latencies;
mod list;
mod plugin;
mod protocol;
mod serve;
mod session;
mod stdio_client;
mod usage;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Run an MCP server whose tools return the text they are given.
    Serve(serve::Options),
    /// Offer the same tools as a Counterfoil plugin.
    Plugin,
    /// Call a tool in a closed loop, check every reply, and print one JSON line.
    Drive(drive::Options),
    /// Time a warm, complete tools/list, check its count, and print one JSON line.
    List(list::Options),
    /// Time a bare write and fdatasync, and print one JSON line.
    Flush(flush::Options),
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn run(cli: Cli) -> Result<()> {
    // One thread, so that the other cores are left to whatever is being measured.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match cli {
        Cli::Serve(options) => runtime.block_on(serve::run(options)),
        Cli::Plugin => plugin::run(),
        Cli::Drive(options) => runtime.block_on(drive::run(options)),
        Cli::List(options) => runtime.block_on(list::run(options)),
        Cli::Flush(options) => flush::run(&options),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mcpload: {error}");
            ExitCode::FAILURE
        }
    }
}
