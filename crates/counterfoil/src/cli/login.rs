//! `counterfoil login` and `counterfoil logout`.

use anyhow::Result;
use counterfoil::config::Transport;
use counterfoil::oauth::{self, SignIn};
use counterfoil::secrets::Masks;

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
    sign_in(context, &server).await?.login(show).await?;
    eprintln!("Signed in to {server}.");
    Ok(Exit::Done)
}

pub async fn logout(context: &Context, server: &str) -> Result<Exit> {
    match sign_in(context, server).await?.logout().await? {
        true => eprintln!("Signed out of {server}."),
        false => eprintln!("There was no sign-in to {server}."),
    }
    Ok(Exit::Done)
}

async fn sign_in(context: &Context, name: &str) -> Result<SignIn> {
    let mistake = |message: String| Err(Mistake::Usage(message).into());
    let Some(upstream) = context.config()?.servers.into_iter().map(|it| it.upstream).find(|it| it.name == name) else {
        return mistake(format!("the config has no server `{name}`"));
    };
    let (Transport::Http(remote) | Transport::Agent(remote, _)) = upstream.transport else {
        return mistake(format!("the server `{name}` has no `url`, so there is nothing to sign in to"));
    };
    let address = remote.address(&upstream.folder, &Masks::default()).await.map_err(anyhow::Error::msg)?;
    if address.has_credentials() {
        return mistake(format!("the config gives the server `{name}` its credentials, so it needs no sign-in"));
    }
    Ok(SignIn::new(context.state()?.sign_ins(), name, address.url, remote.oauth))
}
