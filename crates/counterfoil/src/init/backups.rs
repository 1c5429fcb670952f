//! Each edit of a client's file leaves a private folder with the file before and after, from which it can be undone.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::clients::Client;
use super::document::Document;
use super::{Places, Source, is_same_file, slug, text_file};

const FOLDER: &str = "backups";
/// Written last and removed first, so a folder without it is not an edit to undo.
const RECORD: &str = "edit.json";

#[derive(Serialize, Deserialize)]
struct Edit {
    path: PathBuf,
    client: Client,
    label: String,
    agent: String,
    gateway: String,
    moved: Vec<String>,
}

pub struct Restored {
    pub path: PathBuf,
    pub label: String,
    /// The servers that are back, or why the file could not be restored.
    pub servers: Result<Vec<String>>,
    /// The entries whose names the file has since given to others, each with the backup that still holds it.
    pub displaced: Vec<(String, PathBuf)>,
}

pub fn keep(places: &Places, source: &Source, moved: &[&str], before: &[u8], after: &[u8]) -> Result<()> {
    let last = folders(places)?.last().map_or(0, |(number, _)| *number);
    let folder = places.state.join(FOLDER).join(format!("{}-{}", last + 1, slug(&source.agent)));
    let edit = Edit {
        path: source.path.clone(),
        client: source.client,
        label: source.label.clone(),
        agent: source.agent.clone(),
        gateway: source.gateway.clone(),
        moved: moved.iter().map(|name| String::from(*name)).collect(),
    };
    let files = [("before", before), ("after", after), (RECORD, &serde_json::to_vec_pretty(&edit)?)];
    Ok(files.iter().try_for_each(|(name, bytes)| text_file::replace(&folder.join(name), bytes))?)
}

/// The file and the agent of each client that has been pointed at the gateway.
pub fn switched_clients(places: &Places) -> Result<Vec<(PathBuf, String)>> {
    Ok(edits(places)?.into_iter().map(|(_, edit)| (edit.path, edit.agent)).collect())
}

/// Gives the clients their servers back: all clients, or those with these files. The config and the log stay.
pub fn undo(places: &Places, files: &[PathBuf]) -> Result<Vec<Restored>> {
    let mut edits = edits(places)?;
    edits.retain(|(_, edit)| files.is_empty() || files.iter().any(|file| is_same_file(file, &edit.path)));
    let _claim = (!edits.is_empty()).then(|| places.claim()).transpose()?;
    let mut restored = Vec::new();
    while let Some((_, Edit { path, label, .. })) = edits.first() {
        let (path, label, mut displaced) = (path.clone(), label.clone(), Vec::new());
        let of_file: Vec<_> = edits.extract_if(.., |(_, edit)| edit.path == path).collect();
        let undone = of_file.iter().rev().map(|(folder, edit)| edit.undo(folder, &mut displaced));
        let servers = undone.collect::<Result<Vec<_>>>().map(|names| names.into_iter().rev().flatten().collect());
        restored.push(Restored { path, label, servers, displaced });
    }
    Ok(restored)
}

impl Edit {
    fn undo(&self, folder: &Path, displaced: &mut Vec<(String, PathBuf)>) -> Result<Vec<String>> {
        let (backup, after) = (folder.join("before"), fs::read(folder.join("after"))?);
        let before = Document::parse(fs::read(&backup)?, self.client)?;
        let (mut restored, mut taken) = (before.clone(), Vec::new());
        if let Some(edited) = text_file::read_if_there(&self.path)?.filter(|current| *current != after) {
            restored = Document::parse(edited, self.client)?;
            for name in &self.moved {
                match restored.get(name) {
                    None => restored.put_back(name, &before)?,
                    newer if newer != before.get(name) => taken.push(name),
                    _ => {}
                }
            }
            if before.get(&self.gateway).is_none() {
                restored.remove(&self.gateway)?;
            }
        }
        text_file::replace(&self.path, &restored.bytes())?;
        fs::remove_file(folder.join(RECORD))?;
        if taken.is_empty() {
            fs::remove_dir_all(folder)?;
        }
        displaced.extend(taken.iter().map(|name| (String::from(*name), backup.clone())));
        Ok(self.moved.iter().filter(|name| !taken.contains(name)).cloned().collect())
    }
}

/// Oldest first.
fn edits(places: &Places) -> Result<Vec<(PathBuf, Edit)>> {
    let mut edits = Vec::new();
    for (_, folder) in folders(places)? {
        let file = folder.join(RECORD);
        let Some(record) = text_file::read_if_there(&file)? else { continue };
        edits
            .push((folder, serde_json::from_slice(&record).with_context(|| format!("{} is damaged", file.display()))?));
    }
    Ok(edits)
}

fn folders(places: &Places) -> Result<Vec<(u32, PathBuf)>> {
    let entries = match fs::read_dir(places.state.join(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let numbered =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.split('-').next()?.parse().ok()?, entry.path()));
    let mut folders: Vec<_> = entries.into_iter().filter_map(numbered).collect();
    folders.sort();
    Ok(folders)
}
