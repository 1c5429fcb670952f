//! The RFC 6962 Merkle tree.

use std::ops::Range;

use crate::digest::Digest;

/// A complete subtree: the `index`th run of `2^level` leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub level: u32,
    pub index: u64,
}

impl Node {
    /// The leaf that completes this subtree, beside which its hash is stored.
    pub fn last_leaf(self) -> u64 {
        ((self.index + 1) << self.level) - 1
    }
}

pub fn leaf_hash(entry: &[u8]) -> Digest {
    Digest::of(&[&[0], entry])
}

fn parent_hash(left: &Digest, right: &Digest) -> Digest {
    Digest::of(&[&[1], &left.0, &right.0])
}

/// The right edge of a tree: all that is needed to grow it and to know its root.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Digest>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> Digest {
        let root = self.peaks.iter().copied().rev().reduce(|right, left| parent_hash(&left, &right));
        root.unwrap_or_else(|| Digest::of(&[]))
    }

    /// Adds a leaf, and returns the hashes of the subtrees that it completes, from its own upwards.
    pub fn push(&mut self, entry: &[u8]) -> Vec<Digest> {
        self.push_subtree(0, leaf_hash(entry))
    }

    /// Grows to `size` from stored hashes. What is already here is not read again, so the
    /// result extends this tree whatever has happened to the store.
    pub fn extend_to<E>(&mut self, size: u64, mut stored: impl FnMut(Node) -> Result<Digest, E>) -> Result<(), E> {
        for node in cover(self.size..size) {
            self.push_subtree(node.level, stored(node)?);
        }
        Ok(())
    }

    fn push_subtree(&mut self, level: u32, mut hash: Digest) -> Vec<Digest> {
        let mut completed = vec![hash];
        let merges = (self.size >> level).trailing_ones() as usize;
        for left in self.peaks.drain(self.peaks.len() - merges..).rev() {
            hash = parent_hash(&left, &hash);
            completed.push(hash);
        }
        self.peaks.push(hash);
        self.size += 1 << level;
        completed
    }
}

/// The fewest complete subtrees that hold these leaves, from left to right.
fn cover(mut leaves: Range<u64>) -> impl Iterator<Item = Node> {
    std::iter::from_fn(move || {
        let level = leaves.end.checked_sub(leaves.start)?.checked_ilog2()?.min(leaves.start.trailing_zeros());
        let node = Node { level, index: leaves.start >> level };
        leaves.start += 1 << level;
        Some(node)
    })
}

/// The leaves under each sibling on the way from a leaf up to the root.
fn siblings(index: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    let sibling = move |level| {
        let start: u64 = ((index >> level) ^ 1) << level;
        start..start.saturating_add(1u64 << level).min(size)
    };
    (0..u64::BITS).map(sibling).filter(|leaves| !leaves.is_empty())
}

pub fn inclusion_path<E>(
    index: u64,
    size: u64,
    mut stored: impl FnMut(Node) -> Result<Digest, E>,
) -> Result<Vec<Digest>, E> {
    let hash = |leaves: Range<u64>| {
        let size = leaves.end - leaves.start;
        Ok(Frontier { size, peaks: cover(leaves).map(&mut stored).collect::<Result<_, E>>()? }.root())
    };
    siblings(index, size).map(hash).collect()
}

/// The root that a path leads to, if it is the right length for this place in a tree of this size.
pub fn root_from_path(entry: &[u8], index: u64, size: u64, path: &[Digest]) -> Option<Digest> {
    let climb = |hash, (leaves, sibling): (Range<u64>, _)| {
        if leaves.start < index { parent_hash(sibling, &hash) } else { parent_hash(&hash, sibling) }
    };
    (index < size && siblings(index, size).count() == path.len())
        .then(|| siblings(index, size).zip(path).fold(leaf_hash(entry), climb))
}
