//! Our formats against independent implementations of them.

use std::collections::BTreeMap;
use std::convert::Infallible;

use tlog_tiles::{Hash, HashReader};

use super::merkle::{Frontier, Node, inclusion_path, root_from_path};
use super::tiles::{Tiler, bundle_paths, split_bundle};
use super::*;
use crate::digest::Digest;
use crate::keys::test_key;

/// The same leaves in our tree and in `tlog_tiles`.
#[derive(Default)]
struct Twins {
    ours: Frontier,
    rows: Vec<Vec<Digest>>,
    theirs: Vec<Hash>,
}

impl HashReader for Twins {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|index| self.theirs[*index as usize]).collect())
    }
}

impl Twins {
    fn of(size: u64) -> Self {
        let mut twins = Self::default();
        for index in 0..size {
            twins.theirs.extend(tlog_tiles::stored_hashes(index, &leaf(index), &twins).unwrap());
            twins.rows.push(twins.ours.push(&leaf(index)));
        }
        twins
    }

    fn stored(&self) -> impl Fn(Node) -> Result<Digest, Infallible> {
        |node| Ok(self.rows[node.last_leaf() as usize][node.level as usize])
    }
}

fn leaf(index: u64) -> Vec<u8> {
    index.to_string().into_bytes()
}

#[test]
fn roots_and_paths_match_for_every_leaf_of_every_size() {
    let twins = Twins::of(70);
    for size in 1..=70 {
        let root = Digest(tlog_tiles::tree_hash(size, &twins).unwrap().0);
        for index in 0..size {
            let mut tree = Frontier::default();
            tree.extend_to(index, twins.stored()).unwrap();
            tree.extend_to(size, twins.stored()).unwrap();
            assert_eq!(tree.root(), root);

            let path = inclusion_path(index, size, twins.stored()).unwrap();
            let theirs = tlog_tiles::prove_record(size, index, &twins).unwrap();
            assert_eq!(path, theirs.iter().map(|hash| Digest(hash.0)).collect::<Vec<_>>());
            assert_eq!(root_from_path(&leaf(index), index, size, &path), Some(root));
            assert_ne!(root_from_path(&leaf(index), index + 1, size, &path), Some(root));
        }
    }
}

#[test]
fn tiles_match() {
    for size in [1, 255, 256, 257, 512, 66_000] {
        let (twins, mut tiler, mut tiles) = (Twins::of(size), Tiler::default(), Vec::new());
        for (index, hashes) in (0..).zip(&twins.rows) {
            tiles.extend(tiler.push(&leaf(index), hashes).unwrap());
        }
        tiles.extend(tiler.finish());
        let mut files: BTreeMap<_, _> = tiles.into_iter().map(|tile| (tile.path, tile.content)).collect();

        let bundles: Vec<_> = bundle_paths(size).map(|path| files.remove(&path).unwrap()).collect();
        let entries = bundles.iter().flat_map(|bundle| split_bundle(bundle).unwrap());
        assert!(entries.map(|entry| entry.as_bytes().to_vec()).eq((0..size).map(leaf)));

        let theirs = tlog_tiles::Tile::new_tiles(8, 0, size).into_iter();
        let theirs = theirs.map(|tile| (tile.path().replacen("tile/8/", "tile/", 1), tile.read_data(&twins).unwrap()));
        assert!(files == theirs.collect(), "size {size}");
    }
}

#[test]
fn a_checkpoint_is_a_signed_note() {
    let (key, checkpoint) = (test_key(1), Checkpoint::of(&Twins::of(5).ours));
    let text = checkpoint.sign(&key);
    let verifier = signed_note::StandardVerifier::new(&key.public().to_string()).unwrap();
    let note = signed_note::Note::from_bytes(text.as_bytes()).unwrap();
    assert_eq!(note.verify(&signed_note::VerifierList::new(vec![Box::new(verifier)])).unwrap().0.len(), 1);
    let theirs = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    assert_eq!((theirs.size(), theirs.hash().0), (5, checkpoint.root.0));

    for saved in [text.replace('\n', "\r\n"), text.trim_end().into(), format!("{text}— witness AAAAAAAA\n")] {
        assert_eq!(Checkpoint::verify(&saved, key.public()), Ok(checkpoint));
    }
    assert!(Checkpoint::verify(&text.replace("\n5\n", "\n4\n"), key.public()).is_err());
    assert!(Checkpoint::verify(&text, test_key(2).public()).is_err());
}
