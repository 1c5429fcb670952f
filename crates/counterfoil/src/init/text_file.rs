//! Other programs' files, read and replaced so that only what was edited changes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// The text in the encoding of the original, with its byte order mark.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let marked = || format!("\u{feff}{text}");
    match Encoding::for_bom(original) {
        Some((encoding, _)) if encoding == UTF_16LE => marked().encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Some((encoding, _)) if encoding == UTF_16BE => marked().encode_utf16().flat_map(u16::to_be_bytes).collect(),
        Some(_) => marked().into(),
        None => text.into(),
    }
}

/// New lines, ended as those of the original are.
pub fn end_lines_like(original: &str, lines: &str) -> String {
    let plain = lines.replace("\r\n", "\n");
    if original.contains("\r\n") { plain.replace('\n', "\r\n") } else { plain }
}

pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Writes all or nothing, through any link. An old file keeps its mode and owner; a new one is private.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or(path.into());
    let folder = path.parent().unwrap_or(&path);
    make_folder(folder)?;
    let mut draft = tempfile::Builder::new().prefix(".counterfoil-").tempfile_in(folder)?;
    draft.write_all(bytes)?;
    if let Ok(old) = fs::metadata(&path) {
        // Only root may give a file away, and only root needs to.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(folder)?.sync_all()
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn can_replace(path: &Path) -> bool {
    let is_writable = |folder: &Path| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    path.canonicalize().is_ok_and(|path| path.parent().is_some_and(is_writable))
}
