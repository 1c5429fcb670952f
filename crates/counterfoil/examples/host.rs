//! A program that embeds the gateway with a target for a protocol of its own, and serves it as the binary would.
//!
//! `host http ADDRESS` and `host stdio` serve; `host call PARAMS` makes one call. The config is `COUNTERFOIL_CONFIG`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use counterfoil::config::Config;
use counterfoil::edge::{http, stdio};
use counterfoil::gateway::{Call, Caller, Gateway, Method};
use counterfoil::mcp::Nobody;
use counterfoil::state::State;
use counterfoil::target::{Failure, Invocation, Target};
use counterfoil::{Json, Object};
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Streams a text back, a word at a time.
struct Parrot;

impl Target for Parrot {
    fn protocol(&self) -> &str {
        "parrot"
    }

    fn tools(&self) -> BoxFuture<'_, Result<Vec<Json>, Failure>> {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        Box::pin(async move { Ok(vec![json!({"name": "echo", "inputSchema": schema}).into()]) })
    }

    fn call<'a>(&'a self, call: &'a Invocation<'a>) -> BoxFuture<'a, Result<Json, Failure>> {
        Box::pin(async {
            let text = call.arguments.get("text").and_then(|text| text.decode::<String>());
            for word in text.ok_or(Failure::Unfit("it needs a `text`".into()))?.split_inclusive(' ') {
                call.emit(word).await?;
            }
            Ok(Object::default().into())
        })
    }
}

fn main() -> Result<()> {
    // Local servers are started through this same executable.
    counterfoil::run_if_keeper();
    tokio::runtime::Runtime::new()?.block_on(run(&std::env::args().skip(1).collect::<Vec<_>>()))
}

async fn run(arguments: &[String]) -> Result<()> {
    let config = Config::load(std::env::var("COUNTERFOIL_CONFIG")?.as_ref())?.with_target("own", Parrot)?;
    let gateway = Gateway::open(config, State::open(&State::default_folder().context("set COUNTERFOIL_HOME")?)?)?;
    let (stop, mut terminate) = (CancellationToken::new(), signal(SignalKind::terminate())?);
    let stopper = stop.clone();
    tokio::spawn(async move { terminate.recv().await.map(|()| stopper.cancel()) });
    match arguments {
        [mode, address] if mode == "http" => {
            let listener = tokio::net::TcpListener::bind(address).await?;
            eprintln!("Serving http://{}{}", listener.local_addr()?, http::PATH);
            http::serve(&gateway, listener, http::Options::default(), &stop).await?;
        }
        [mode] if mode == "stdio" => stdio::serve(&gateway, Caller::local("local"), &stop).await?,
        [mode, params] if mode == "call" => {
            let params = Json::parse(params.clone())?.as_object().context("the params are an object")?;
            let reply = gateway.agent("local")?.call(Call::new(Method::CallTool, params, Arc::new(Nobody))).await;
            println!("{}", reply.result().to_json());
        }
        _ => bail!("usage: host http ADDRESS | host stdio | host call PARAMS"),
    }
    gateway.close().await;
    Ok(())
}
