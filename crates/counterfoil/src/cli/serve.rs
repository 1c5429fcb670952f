//! `counterfoil serve`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context as _, Result};
use counterfoil::config::Config;
use counterfoil::edge::{http, stdio};
use counterfoil::gateway::Caller;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::context::{Context, Credentials, check, stop_signal};
use super::{Exit, Mistake};

#[derive(clap::Args)]
pub struct Options {
    /// Serve HTTP instead of stdio, on this address or port
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7878", value_parser = address)]
    http: Option<SocketAddr>,
    /// Let callers without a token act as --agent; on a loopback address only
    #[arg(long, requires = "http")]
    anonymous: bool,
    /// A host name that the gateway is reached by, such as a proxy's
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// On stdio, act as this token's agent, within what it grants
    #[arg(long, env = "COUNTERFOIL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Make every call within this run
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_RUN")]
    run: Option<uuid::Uuid>,
    /// Refuse to add to the lock: a server that is not in it does not start
    #[arg(long, conflicts_with = "command")]
    locked: bool,
    /// One server to wrap, with no config: every call is allowed and gets a receipt
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches(':').parse::<u16>().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let resolved = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    port.or_else(resolved).ok_or("expected a port, or an address such as 127.0.0.1:7878".into())
}

pub async fn run(context: &Context, options: Options) -> Result<Exit> {
    if options.anonymous && options.http.is_some_and(|address| !address.ip().is_loopback()) {
        return Err(Mistake::Usage("--anonymous is allowed on a loopback address only".into()).into());
    }
    let (config, source) = match options.command.split_first() {
        Some((program, args)) => {
            tracing::warn!("with no config every call is allowed and gets a receipt; nothing is pinned or confined");
            (Config::wrapping(program.clone(), args.into()), None)
        }
        None => {
            let path = context.config_path()?;
            let text = Config::read(&path)?;
            (Config { is_locked: options.locked, ..Config::parse(&text, &path)? }, Some((path, text)))
        }
    };
    let has_context = !config.context_roots.is_empty();
    let (gateway, stop, signalled) = (context.gateway(config)?, CancellationToken::new(), stop_signal()?);

    let serving = async {
        let Some(address) = options.http else {
            if std::io::stdin().is_terminal() {
                tracing::info!("Waiting for an MCP client on standard input. To try it by hand, add --http.");
            }
            let caller = context
                .caller(&gateway, &Credentials { token: options.token, key: None, run: options.run }, None)
                .await?;
            check(&gateway, &caller)?;
            return Ok(stdio::serve(&gateway, caller, &stop).await?);
        };
        check(&gateway, &Caller::local(context.agent()).in_run(options.run))?;
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        welcome(listener.local_addr()?, options.anonymous, has_context);
        let options = http::Options {
            anonymous: options.anonymous.then(|| Caller::local(context.agent())),
            hosts: options.allow_host,
            run: options.run,
        };
        Ok(http::serve(&gateway, listener, options, &stop).await?)
    };
    let watching = async {
        let following = async {
            match source {
                Some((path, text)) => gateway.follow_config(&path, text).await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            () = signalled => Ok(()),
            () = stop.cancelled() => Ok(()),
            error = gateway.failed() => Err(anyhow::Error::from(error).context("stopping")),
            never = following => match never {},
        };
        stop.cancel();
        outcome
    };
    let (served, watched): (Result<()>, _) = tokio::join!(async { (serving.await, stop.cancel()).0 }, watching);
    gateway.close().await;
    served.and(watched).map(|()| Exit::Done)
}

/// Says how to connect. It prints no token, since standard error ends up in logs.
fn welcome(address: SocketAddr, is_anonymous: bool, has_context: bool) {
    let url = format!("http://{address}{}", http::PATH);
    if !address.ip().is_loopback() {
        tracing::warn!(
            "this is plain HTTP beyond loopback: put a TLS proxy in front, or tokens can be read in transit"
        );
    }
    let program = std::env::args().next().unwrap_or_default();
    let program = if program.contains('/') {
        std::path::absolute(&program).map_or(program, |it| it.display().to_string())
    } else {
        program
    };
    let program = shlex::try_quote(&program).unwrap_or("counterfoil".into());
    let (token, header) = match is_anonymous {
        true => (String::new(), ""),
        false => (
            format!("  TOKEN=$({program} token issue --agent me --tools '*')\n"),
            r#" -H "Authorization: Bearer $TOKEN""#,
        ),
    };
    let request = match has_context {
        true => r#""method":"tools/call","params":{"name":"context__read","arguments":{"path":"README.md"}}"#,
        false => r#""method":"tools/list""#,
    };
    tracing::info!(
        "Counterfoil is serving MCP at {url}\n(A2A is at /a2a/tools, and /openapi.json has function calling and the rest.)\n\n\
         Give an MCP client that URL{}. Or make a first call from another terminal:\n\n\
         {token}  curl {url}{header} -H 'Content-Type: application/json' \\\n    \
         -d '{{\"jsonrpc\":\"2.0\",\"id\":1,{request}}}'\n  {program} log\n",
        if is_anonymous { "" } else { " and a bearer token" },
    );
}
