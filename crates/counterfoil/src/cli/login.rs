//! `counterfoil login` and `counterfoil logout`.

use anyhow::Result;
use counterfoil::config::Transport;
use counterfoil::oauth::{self, SignIn};

use super::{Context, Exit, Mistake};

#[derive(clap::Args)]
pub struct Options {
    server: String,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

pub async fn login(context: &Context, Options { server, no_browser }: Options) -> Result<Exit> {
    let show = |url: &url::Url| {
        eprintln!("To sign in to {server}, visit:\n\n  {url}\n");
        if !no_browser {
            oauth::open_browser(url);
        }
    };
    sign_in(context, &server)?.login(show).await?;
    eprintln!("Signed in to {server}.");
    Ok(Exit::Done)
}

pub async fn logout(context: &Context, server: &str) -> Result<Exit> {
    match sign_in(context, server)?.logout().await? {
        true => eprintln!("Signed out of {server}."),
        false => eprintln!("There was no sign-in to {server}."),
    }
    Ok(Exit::Done)
}

fn sign_in(context: &Context, name: &str) -> Result<SignIn> {
    let servers = context.config()?.servers;
    let mistake = match servers.into_iter().find(|server| server.upstream.name == name).map(|it| it.upstream.transport)
    {
        Some(Transport::Http(remote)) if !remote.has_credentials() => {
            return Ok(SignIn::new(context.state()?.sign_ins(), name, remote.url, remote.oauth));
        }
        Some(Transport::Http(_)) => {
            format!("the config gives the server `{name}` its credentials, so it needs no sign-in")
        }
        Some(Transport::Stdio(_)) => format!("the server `{name}` has no `url`, so there is nothing to sign in to"),
        None => format!("the config has no server `{name}`"),
    };
    Err(Mistake::Usage(mistake).into())
}
