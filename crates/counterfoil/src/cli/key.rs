//! `counterfoil key`, and the keys that other commands are given.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use counterfoil::files::read_text;
use counterfoil::state::actor;
use counterfoil_core::keys::{KeyError, PublicKey, SigningKey, VerifierKey};
use counterfoil_store::key_file;

use super::{Context, Exit, Mistake, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a new Ed25519 key to a private file, and print its public half
    New { file: PathBuf },
    /// Replace the gateway's signing key, and print the new verifier key. Old receipts still verify
    Rotate {
        /// Keep the tokens that the old key signed. Do not, if it may have leaked
        #[arg(long)]
        keep_tokens: bool,
    },
}

pub fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::New { file } => {
            let key = key_file::create(&file).with_context(|| format!("cannot make {}", file.display()))?;
            output::line(key.public().key())?;
        }
        Command::Rotate { keep_tokens } => {
            let store = context.store()?;
            store.rotate_key(&actor(context.agent()), keep_tokens)?;
            output::line(store.standing()?.key.public())?;
            if !keep_tokens {
                output::note("Tokens that were issued before now have ended.");
            }
        }
    }
    Ok(Exit::Done)
}

pub fn text_of(path: &Path) -> Result<String> {
    Ok(read_text(path).map_err(|error| Mistake::Usage(format!("cannot read {}: {error}", path.display())))?)
}

pub fn private(path: &Path) -> Result<SigningKey> {
    Ok(SigningKey::from_jwk(&text_of(path)?)
        .map_err(|error| Mistake::Usage(format!("{} is {error}", path.display())))?)
}

/// A public key, or a file with either half of one.
pub fn public(text: &str) -> Result<PublicKey, String> {
    let in_file = || {
        let text = read_text(Path::new(text)).ok()?;
        text.parse().or_else(|_| SigningKey::from_jwk(&text).map(|key| key.public().key())).ok()
    };
    text.parse().or_else(|error: KeyError| in_file().ok_or(format!("{error}, nor a file with one")))
}

/// A verifier key, or a file with one.
pub fn verifier(text: &str) -> Result<VerifierKey, String> {
    let in_file =
        || read_text(Path::new(text)).map_err(|error| format!("not a verifier key, nor a file with one: {error}"));
    text.parse().or_else(|_| in_file()?.parse().map_err(|error: KeyError| error.to_string()))
}
