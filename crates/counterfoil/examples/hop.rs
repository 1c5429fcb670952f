//! Times the hop between the gateway and one server alone: no edge, rule or receipt. For `scripts/bench`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use counterfoil::config::Config;
use counterfoil::gateway::{Caller, Gateway};
use counterfoil::mcp::{Dialect, Nobody};
use counterfoil::state::State;
use counterfoil::target::{Origin, Patience};
use counterfoil_core::json::{Json, Object};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CALLS: usize = 15;

fn main() -> Result<()> {
    counterfoil::run_if_keeper();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run())
}

async fn run() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (config, bytes) = arguments.next().zip(arguments.next()).context("usage: hop CONFIG BYTES")?;
    let state = State::open(&State::default_folder().context("set COUNTERFOIL_HOME")?)?;
    let gateway = Gateway::open(Config::load(config.as_ref())?, state)?;
    let access = gateway.access(Caller::local("bench"), Dialect::default(), None)?;
    let server = access.servers(Patience::Full).await.pop().context("the config has no server")?;
    let (agent, client) = ("bench".into(), Arc::new(Nobody));
    let origin = Origin { agent, client, dialect: Dialect::default(), log_level: None, trail: None };
    let text = Json::of(&"the quick brown fox ".chars().cycle().take(bytes.parse()?).collect::<String>());
    let params = Object::default().with("name", "echo").with("arguments", Object::default().with("text", text.clone()));
    let mut times = Vec::new();
    for _ in 0..CALLS {
        let started = Instant::now();
        let result = server.request("tools/call", params.clone(), &[], &origin).await?;
        times.push(started.elapsed().as_micros());
        let echoed = result.get("content").and_then(|content| content.as_array()?.next()?.get("text"));
        ensure!(echoed.as_ref() == Some(&text), "the text did not come back");
    }
    times.sort_unstable();
    println!("{}", serde_json::json!({"p50_us": times.get(CALLS / 2)}));
    gateway.close().await;
    Ok(())
}
