//! The log as the static files of C2SP `tlog-tiles`.

use super::Flaw;
use crate::digest::Digest;

const HEIGHT: usize = 8;
pub const WIDTH: u64 = 1 << HEIGHT;

#[derive(Debug, PartialEq)]
pub struct Tile {
    pub path: String,
    pub content: Vec<u8>,
}

/// Turns entries, in order, into tiles. It holds one unfinished tile for each level.
#[derive(Default)]
pub struct Tiler {
    size: u64,
    bundle: Vec<u8>,
    levels: Vec<Vec<u8>>,
}

impl Tiler {
    /// Takes an entry with the hashes that it completes, and returns the tiles that it fills.
    pub fn push(&mut self, entry: &[u8], hashes: &[Digest]) -> Result<Vec<Tile>, Flaw> {
        let length = u16::try_from(entry.len()).or(Err(Flaw::Malformed("entry")))?;
        self.bundle.extend(length.to_be_bytes().iter().chain(entry));
        self.size += 1;
        self.levels.resize(self.levels.len().max(hashes.len().div_ceil(HEIGHT)), Vec::new());
        for (tile, hash) in self.levels.iter_mut().zip(hashes.iter().step_by(HEIGHT)) {
            tile.extend(hash.0);
        }
        Ok(self.take(|width| width == WIDTH))
    }

    /// The partial tiles along the right edge.
    pub fn finish(mut self) -> Vec<Tile> {
        self.take(|width| width > 0)
    }

    fn take(&mut self, wanted: impl Fn(u64) -> bool) -> Vec<Tile> {
        let mut tiles = Vec::new();
        for (level, hashes) in self.levels.iter_mut().enumerate() {
            let width = hashes.len() as u64 / 32;
            if wanted(width) {
                let index = ((self.size >> (level * HEIGHT)) - 1) / WIDTH;
                tiles.push(Tile { path: path(&level.to_string(), index, width), content: std::mem::take(hashes) });
                if level == 0 {
                    let content = std::mem::take(&mut self.bundle);
                    tiles.push(Tile { path: path("entries", index, width), content });
                }
            }
        }
        tiles
    }
}

/// Where the entries of a log of this size are, in order.
pub fn bundle_paths(size: u64) -> impl Iterator<Item = String> {
    (0..size.div_ceil(WIDTH)).map(move |index| path("entries", index, WIDTH.min(size - index * WIDTH)))
}

pub fn split_bundle(mut bundle: &[u8]) -> Result<Vec<&str>, Flaw> {
    let mut entries = Vec::new();
    while !bundle.is_empty() {
        let mut next = || {
            let (length, rest) = bundle.split_first_chunk()?;
            bundle = rest;
            str::from_utf8(bundle.split_off(..usize::from(u16::from_be_bytes(*length)))?).ok()
        };
        entries.push(next().ok_or(Flaw::Malformed("entry bundle"))?);
    }
    Ok(entries)
}

fn path(level: &str, mut index: u64, width: u64) -> String {
    let mut name = format!("{:03}", index % 1000);
    while index >= 1000 {
        index /= 1000;
        name = format!("x{:03}/{name}", index % 1000);
    }
    if width == WIDTH { format!("tile/{level}/{name}") } else { format!("tile/{level}/{name}.p/{width}") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn large_indexes_are_split_into_folders() {
        assert_eq!(super::path("0", 1_234_067, 8), "tile/0/x001/x234/067.p/8");
    }
}
