//! Capsules and inboxes, for people and as JSON.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil::handoff::Operation;
use counterfoil_core::capsule::{Contents, Reference};
use counterfoil_core::content::Blob;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::clip;

use crate::cli::output;

pub fn answer(operation: Operation, answer: Object, as_json: bool) -> Result<()> {
    let text = |key| answer.str(key).unwrap_or_default();
    Ok(match operation {
        _ if answer.get("empty").is_some() => Ok(()),
        _ if answer.get("capsule").is_some() => capsule(answer, as_json),
        Operation::List => list(answer.list("capsules").filter_map(|it| it.as_object()), as_json),
        _ if as_json => output::json(answer),
        Operation::Fetch => content(&BASE64_STANDARD.decode(&*text("base64"))?),
        Operation::Send | Operation::Reply => {
            answer.str("note").into_iter().for_each(output::note);
            output::line(text("id"))
        }
        Operation::Show => output::fields(&answer),
        _ => output::line(state(&answer)),
    }?)
}

pub fn list(mut capsules: impl Iterator<Item = Object>, as_json: bool) -> io::Result<()> {
    capsules.try_for_each(|capsule| {
        let text = |key| capsule.str(key).unwrap_or_default();
        let line = format!(
            "{}  {} → {}  {}  {}",
            text("id"),
            text("from"),
            text("to"),
            state(&capsule),
            clip(&text("task"), 80)
        );
        if as_json { output::json(capsule.clone()) } else { output::line(line) }
    })
}

fn state(standing: &Object) -> String {
    let words = [("state", ""), ("until", "until "), ("cause", "cause: "), ("reason", "reason: ")];
    Vec::from_iter(words.into_iter().filter_map(|(key, lead)| Some(format!("{lead}{}", standing.str(key)?)))).join(", ")
}

fn capsule(mut answer: Object, as_json: bool) -> io::Result<()> {
    let capsule = answer.object("capsule");
    let contents: Contents = capsule.get("contents").and_then(Json::decode).unwrap_or_default();
    let files = || contents.files.iter().chain(&contents.evidence).filter_map(|(name, part)| Some((name, (*part)?)));
    let changed: Vec<_> =
        files().filter(|(name, part)| has_changed(Path::new(name), *part)).map(|(name, _)| name).collect();
    if as_json {
        return output::json(answer.with("changed", Json::of(&changed)));
    }
    answer.remove("capsule");
    let shown = ["class", "signed_by", "expires", "budget", "authority"].into_iter();
    output::fields(&answer.merged(&shown.filter_map(|key| Some((key, capsule.get(key)?.clone()))).collect()))?;
    let notes = contents.notes.iter().filter_map(|(kind, part)| Some((format!("{kind:?}").to_lowercase(), (*part)?)));
    for (name, Reference { digest, bytes }) in notes.chain(files().map(|(name, part)| (name.clone(), part))) {
        let remark = if changed.contains(&&name) { ", changed or gone since" } else { "" };
        output::line(format_args!("{name:17} {digest} ({bytes} bytes{remark})"))?;
    }
    Ok(())
}

/// The name is the sender's, so nothing is opened but a regular file of the very size.
fn has_changed(path: &Path, sent: Reference) -> bool {
    let is_same = || {
        path.metadata().is_ok_and(|it| it.is_file() && it.len() == sent.bytes)
            && (sent.bytes == 0 || std::fs::read(path).is_ok_and(|bytes| Blob::new(bytes.into()).id == sent.digest))
    };
    path.is_absolute() && !is_same()
}

fn content(bytes: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        output::text(&String::from_utf8_lossy(bytes))
    } else {
        io::stdout().write_all(bytes)
    }
}
