//! `counterfoil log verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use counterfoil::files::read_text;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::log::{Checkpoint, Proof};
use counterfoil_store::MissingCheckpoint;
use serde_json::json;

use super::{Context, Log, export, output, render};

#[derive(clap::Args)]
pub struct Options {
    /// An earlier checkpoint, or its file, that the log must extend
    #[arg(long, value_name = "CHECKPOINT", conflicts_with = "proof")]
    since: Option<String>,
    /// The verifier key, or its file [default: this machine's]
    #[arg(long, value_parser = crate::cli::key::verifier)]
    key: Option<VerifierKey>,
    /// Check this proof instead of the store
    #[arg(long, value_name = "FILE", conflicts_with = "export")]
    proof: Option<PathBuf>,
    /// Check this export instead of the store
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
}

pub fn run(context: &Context, options: Options) -> Result<()> {
    // A new, empty log would verify, and so hide a mistyped folder.
    if options.key.is_none() || options.proof.is_none() && options.export.is_none() {
        let folder = context.state_folder()?;
        let is_used = folder.read_dir().is_ok_and(|mut files| files.next().is_some());
        ensure!(is_used, "there is no log in {}; a proof or an export can be checked with --key", folder.display());
    }
    let own_keys =
        if options.key.is_none() { Log::open(context, MissingCheckpoint::Refuse)?.reader.keys()? } else { Vec::new() };
    let key = options.key.or(own_keys.last().cloned()).context("the log has no key")?;
    if let Some(path) = options.proof {
        let proof: Proof = read(&path)?.parse()?;
        let entry =
            proof.verify(&key).or_else(|flaw| own_keys.iter().find_map(|key| proof.verify(key).ok()).ok_or(flaw))?;
        let as_json = Object::default().with("verified", Json::TRUE).with("index", Json::of(&proof.index));
        let sentence = format!("Verified: entry {} of {}\n{}", proof.index, key.name(), render::sentence(&entry, ""));
        return Ok(match context.json {
            true => output::json(as_json.with("receipt", Json::of(&entry))),
            false => sentence.splitn(2, '\n').try_for_each(output::line),
        }?);
    }
    let since = options.since.map(|since| if since.contains('\n') { Ok(since) } else { read(Path::new(&since)) });
    let since = since.transpose()?;
    let earlier = |keys: &[VerifierKey]| {
        let by_any = |note: &String| {
            keys.iter()
                .find_map(|key| Checkpoint::verify(note, key).ok())
                .map_or_else(|| Checkpoint::verify(note, &key), Ok)
        };
        since.as_ref().map(by_any).transpose()
    };
    let Checkpoint { size, root } = match options.export {
        Some(folder) => {
            let keys = export::keys(&folder, key.clone());
            export::verify(&folder, &keys, earlier(&keys)?)?
        }
        None => {
            let reader = Log::open(context, MissingCheckpoint::Refuse)?.reader;
            let keys = reader.keys().ok().filter(|keys| keys.contains(&key)).unwrap_or(vec![key.clone()]);
            reader.verify(&keys, earlier(&keys)?)?
        }
    };
    Ok(match context.json {
        true => output::json(json!({"verified": true, "size": size, "root": root})),
        false => output::line(format_args!("Verified: all {size} entries of {} are intact.", key.name())),
    }?)
}

fn read(path: &Path) -> Result<String> {
    read_text(path).with_context(|| format!("cannot read {}", path.display()))
}
