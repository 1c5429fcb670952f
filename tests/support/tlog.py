"""A verifier written from RFC 6962 and the C2SP specifications signed-note, tlog-checkpoint, tlog-proof and tlog-tiles.

It knows nothing of the gateway, so what it accepts a stranger can check.
"""

import re
from base64 import b64decode
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

ED25519 = b"\x01"
TILE_WIDTH = 256
DECIMAL = r"0|[1-9][0-9]*"


class Rejected(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Rejected(otherwise)


@dataclass
class Key:
    name: str
    id: bytes
    public: Ed25519PublicKey


@dataclass
class Checkpoint:
    origin: str
    size: int
    root: bytes


@dataclass
class Proven:
    index: int
    entry: bytes
    checkpoint: Checkpoint


def parse_key(vkey: str) -> Key:
    name, id, encoded = vkey.split("+", 2)
    material = b64decode(encoded, validate=True)
    require(re.fullmatch(r"\S+", name), "the key's name is empty or has a space")
    require(material[:1] == ED25519, "the key is not Ed25519")
    require(sha256(name.encode() + b"\n" + material).hexdigest()[:8] == id, "the key's id is wrong")
    return Key(name, bytes.fromhex(id), Ed25519PublicKey.from_public_bytes(material[1:]))


def open_note(note: str, key: Key) -> str:
    require(note.endswith("\n") and not re.search(r"[\x00-\x09\x0b-\x1f]", note), "the note is malformed")
    text, _, signatures = note[:-1].rpartition("\n\n")
    text += "\n"
    signed = False
    for line in signatures.split("\n"):
        dash, name, encoded = line.split(" ")
        require(dash == "\N{EM DASH}", "a signature line is malformed")
        signature = b64decode(encoded, validate=True)
        if (name, signature[:4]) == (key.name, key.id):
            try:
                key.public.verify(signature[4:], text.encode())
            except InvalidSignature as error:
                raise Rejected("the signature is wrong") from error
            signed = True
    require(signed, "the note is not signed by this key")
    return text


def open_checkpoint(note: str, key: Key) -> Checkpoint:
    origin, size, root, *extensions = open_note(note, key)[:-1].split("\n")
    require(origin == key.name, "the origin is not the key's")
    require(re.fullmatch(DECIMAL, size) and all(extensions), "the checkpoint is malformed")
    return Checkpoint(origin, int(size), b64decode(root, validate=True))


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def left_size(size: int) -> int:
    """The largest power of two below `size`."""
    return 1 << ((size - 1).bit_length() - 1)


def tree_hash(hashes: list[bytes]) -> bytes:
    if len(hashes) <= 1:
        return hashes[0] if hashes else sha256().digest()
    split = left_size(len(hashes))
    return node_hash(tree_hash(hashes[:split]), tree_hash(hashes[split:]))


def root_from_path(leaf: bytes, index: int, size: int, path: list[bytes]) -> bytes:
    require(bool(path) == (size > 1), "the path has the wrong length")
    if size == 1:
        return leaf
    split = left_size(size)
    if index < split:
        return node_hash(root_from_path(leaf, index, split, path[:-1]), path[-1])
    return node_hash(path[-1], root_from_path(leaf, index - split, size - split, path[:-1]))


def verify_proof(proof: str, key: Key) -> Proven:
    """Checks a proof whose `extra` line is the log entry itself."""
    head, _, note = proof.partition("\n\n")
    form = rf"c2sp\.org/tlog-proof@v1\nextra (\S+)\nindex ({DECIMAL})((?:\n\S{{44}})*)"
    if not (parts := re.fullmatch(form, head)):
        raise Rejected("the proof is malformed")
    entry, index = b64decode(parts[1], validate=True), int(parts[2])
    path = [b64decode(line, validate=True) for line in parts[3].split()]
    checkpoint = open_checkpoint(note, key)
    require(index < checkpoint.size, "the index is outside the tree")
    root = root_from_path(leaf_hash(entry), index, checkpoint.size, path)
    require(root == checkpoint.root, "the entry is not in the tree")
    return Proven(index, entry, checkpoint)


def verify_tiles(folder: Path, key: Key) -> list[bytes]:
    """Checks every tile against the checkpoint, and returns the entries."""
    checkpoint = open_checkpoint((folder / "checkpoint").read_text(), key)
    entries: list[bytes] = []
    for name, width in tile_names(checkpoint.size):
        bundle = split_bundle((folder / "tile" / "entries" / name).read_bytes())
        require(len(bundle) == width, f"the bundle {name} has the wrong width")
        entries += bundle
    hashes = [leaf_hash(entry) for entry in entries]
    require(tree_hash(hashes) == checkpoint.root, "the entries do not make the checkpoint's root")
    level = 0
    while hashes:
        rows = [hashes[start : start + TILE_WIDTH] for start in range(0, len(hashes), TILE_WIDTH)]
        for (name, _), row in zip(tile_names(len(hashes)), rows, strict=True):
            tile = (folder / "tile" / str(level) / name).read_bytes()
            require(tile == b"".join(row), f"the tile {level}/{name} is wrong")
        hashes = [tree_hash(row) for row in rows if len(row) == TILE_WIDTH]
        level += 1
    return entries


def tile_names(count: int) -> list[tuple[str, int]]:
    """The path and width of each tile in a level of `count` items."""
    full, rest = divmod(count, TILE_WIDTH)
    names = [(index_path(index), TILE_WIDTH) for index in range(full)]
    return [*names, (f"{index_path(full)}.p/{rest}", rest)] if rest else names


def index_path(index: int) -> str:
    *leading, last = (group.zfill(3) for group in f"{index:,}".split(","))
    return "/".join([*(f"x{group}" for group in leading), last])


def split_bundle(bundle: bytes) -> list[bytes]:
    entries = []
    while bundle:
        end = 2 + int.from_bytes(bundle[:2], "big")
        require(end <= len(bundle), "an entry is cut short")
        entries.append(bundle[2:end])
        bundle = bundle[end:]
    return entries
