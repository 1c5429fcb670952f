//! The log as a folder of C2SP tiles, written and checked.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use counterfoil::files::read_text;
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::log::merkle::Frontier;
use counterfoil_core::log::tiles::{self, Tile, Tiler};
use counterfoil_core::log::{Audit, Checkpoint};

use super::Log;

const CHECKPOINT: &str = "checkpoint";
/// Every key of the log. It is only a guide: the entries themselves name each next key.
const KEYS: &str = "keys";

pub fn write(log: &Log, folder: &Path) -> Result<()> {
    let (reader, keys) = (log.sound()?, log.reader.keys()?);
    let (checkpoint, note) = reader.checkpoint(&log.key()?)?;
    if let Ok(earlier) = read_text(&folder.join(CHECKPOINT)) {
        ensure!(
            keys.iter().any(|key| Checkpoint::verify(&earlier, key).is_ok()),
            "{} holds another log; choose an empty folder",
            folder.display()
        );
    }
    let save = |Tile { path, content }| {
        let path = folder.join(path);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, content));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    let (mut tree, mut tiler) = (Frontier::default(), Tiler::default());
    for row in reader.scan(0..checkpoint.size) {
        let entry = row?.signed.into_bytes();
        tiler.push(&entry, &tree.push(&entry))?.into_iter().try_for_each(save)?;
    }
    checkpoint.check(&tree)?;
    save(Tile { path: KEYS.into(), content: keys.iter().map(|key| format!("{key}\n")).collect::<String>().into() })?;
    // The checkpoint goes last, so that it never names a tile that is not there.
    tiler.finish().into_iter().chain([Tile { path: CHECKPOINT.into(), content: note.into() }]).try_for_each(save)?;
    eprintln!("Exported {} entries to {}.", checkpoint.size, folder.display());
    Ok(())
}

/// The keys that an export claims, if the trusted one is among them.
pub fn keys(folder: &Path, trusted: VerifierKey) -> Vec<VerifierKey> {
    let claimed =
        read_text(&folder.join(KEYS)).ok().and_then(|text| text.lines().map(|line| line.parse().ok()).collect());
    claimed.filter(|keys: &Vec<_>| keys.contains(&trusted)).unwrap_or(vec![trusted])
}

pub fn verify(folder: &Path, keys: &[VerifierKey], since: Option<Checkpoint>) -> Result<Checkpoint> {
    let load = |path: &str| {
        fs::read(folder.join(path)).with_context(|| format!("cannot read {}", folder.join(path).display()))
    };
    let compare = |tile: Tile| {
        ensure!(load(&tile.path)? == tile.content, "{} does not match the entries", tile.path);
        Ok(())
    };
    let checkpoint =
        Checkpoint::verify(&counterfoil::files::decode(&load(CHECKPOINT)?)?, keys.last().context("there is no key")?)?;
    let (mut audit, mut tiler) = (Audit::new(keys, since.into_iter().chain([checkpoint]).collect()), Tiler::default());
    for path in tiles::bundle_paths(checkpoint.size) {
        for entry in tiles::split_bundle(&load(&path)?)? {
            tiler.push(entry.as_bytes(), &audit.entry(entry)?.1)?.into_iter().try_for_each(compare)?;
        }
    }
    ensure!(audit.finish()? == checkpoint, "the export has entries that its checkpoint does not cover");
    tiler.finish().into_iter().try_for_each(compare)?;
    Ok(checkpoint)
}
