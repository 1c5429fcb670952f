"""A stranger can check the log, offline, with a public key and tools that share no code with the gateway."""

import base64
import json

import jwt
import pytest

from support import tlog
from support.gateway import FAILED, Gateway


def make_calls(gateway, count):
    gateway.add_scripted()
    client = gateway.connect()
    calls = [client.start_call("one__echo", text=f"payload-{number}") for number in range(count)]
    return client, [client.wait(call).receipt for call in calls]


def vkey(gateway):
    return gateway.run("log", "key").stdout.strip()


def jose_key(key):
    return jwt.Key.load(key.public, "EdDSA")


@pytest.fixture
def stranger(tmp_path):
    """Someone with the program, but with no config and no store."""
    stranger = Gateway(tmp_path / "stranger")
    stranger.config_file.unlink()
    del stranger.env["COUNTERFOIL_CONFIG"]
    return stranger


@pytest.mark.parametrize("size", [1, 2, 7])
def test_every_receipt_has_a_proof(gateway, size):
    _, receipts = make_calls(gateway, size)
    key = tlog.parse_key(vkey(gateway))

    proven = [tlog.verify_proof(gateway.run("log", "prove", receipt).stdout, key) for receipt in receipts]

    assert sorted(each.index for each in proven) == list(range(size))
    assert {each.checkpoint.size for each in proven} == {size}


def test_a_stock_jose_library_accepts_a_receipt(gateway):
    _, (receipt,) = make_calls(gateway, 1)
    key = tlog.parse_key(vkey(gateway))
    (published,) = gateway.records("log", "key")
    entry = tlog.verify_proof(gateway.run("log", "prove", receipt).stdout, key).entry

    claims = jwt.decode(entry, jose_key(key), algorithms=["EdDSA"])

    assert published["vkey"] == vkey(gateway)
    assert jwt.decode(entry, jwt.PyJWK(published["jwk"]), algorithms=["EdDSA"]) == claims
    assert jwt.get_unverified_header(entry)["typ"] != "JWT"
    for fact in (receipt, "tester", "one__echo", "allow", "ok"):
        assert json.dumps(fact) in json.dumps(claims)
    assert "payload-0" not in json.dumps(claims), "a leaf holds no payload"


def test_equal_arguments_have_different_digests(gateway):
    gateway.add_scripted()
    client = gateway.connect()
    key = tlog.parse_key(vkey(gateway))
    proofs = [gateway.run("log", "prove", client.call("one__echo", text="same").receipt).stdout for _ in range(2)]

    first, second = (jwt.decode(tlog.verify_proof(each, key).entry, jose_key(key), ["EdDSA"]) for each in proofs)

    assert first["arguments"] != second["arguments"]
    assert first["result"] != second["result"]


@pytest.mark.parametrize("size", [1, 256, 300])
def test_an_export_is_a_tiled_log(gateway, stranger, size):
    _, receipts = make_calls(gateway, size)
    key, export = tlog.parse_key(vkey(gateway)), gateway.folder / "export"

    gateway.run("log", "export", export)

    entries = tlog.verify_tiles(export, key)
    proven = tlog.verify_proof(gateway.run("log", "prove", receipts[-1]).stdout, key)
    assert len(entries) == size and entries[proven.index] == proven.entry
    stranger.run("log", "verify", "--key", vkey(gateway), "--export", export)


def test_a_later_log_extends_an_earlier_checkpoint(gateway):
    client, _ = make_calls(gateway, 3)
    key, export, saved = tlog.parse_key(vkey(gateway)), gateway.folder / "export", gateway.folder / "saved"
    saved.write_text(gateway.run("log", "checkpoint").stdout)
    gateway.run("log", "export", export)
    client.call("one__echo")

    gateway.run("log", "export", export)

    earlier, entries = tlog.open_checkpoint(saved.read_text(), key), tlog.verify_tiles(export, key)
    assert (earlier.size, len(entries)) == (3, 4)
    assert earlier.root == tlog.tree_hash([tlog.leaf_hash(entry) for entry in entries[:3]])
    gateway.run("log", "verify", "--since", saved)


def test_a_proof_is_checked_with_no_store_and_no_config(gateway, stranger):
    _, receipts = make_calls(gateway, 3)
    proof = gateway.folder / "call.tlog-proof"
    proof.write_text(gateway.run("log", "prove", receipts[1]).stdout)

    stranger.run("log", "verify", "--key", vkey(gateway), "--proof", proof)

    assert not stranger.state.exists()
    stranger.run("log", "verify", "--key", vkey(stranger), "--proof", proof, status=FAILED)


@pytest.mark.parametrize("part", ["receipt", "index", "path", "size"])
def test_an_altered_proof_is_rejected_by_both_verifiers(gateway, stranger, part):
    make_calls(gateway, 4)
    first, second = (gateway.run("log", "prove", entry["id"]).stdout for entry in gateway.log()[:2])
    lines = first.split("\n")
    place, forgery = {
        "receipt": (1, second.split("\n")[1]),
        "index": (2, "index 3"),
        "path": (3, base64.b64encode(bytes(32)).decode()),
        "size": (lines.index("4"), "3"),
    }[part]
    lines[place] = forgery
    proof = gateway.folder / "forged.tlog-proof"
    proof.write_text("\n".join(lines))

    with pytest.raises(tlog.Rejected):
        tlog.verify_proof(proof.read_text(), tlog.parse_key(vkey(gateway)))
    stranger.run("log", "verify", "--key", vkey(gateway), "--proof", proof, status=FAILED)


@pytest.mark.parametrize("tile", ["entries/000.p/3", "0/000.p/3"])
def test_an_altered_export_is_rejected_by_both_verifiers(gateway, stranger, tile):
    make_calls(gateway, 3)
    export = gateway.folder / "export"
    gateway.run("log", "export", export)
    content = bytearray((export / "tile" / tile).read_bytes())
    content[40] ^= 1
    (export / "tile" / tile).write_bytes(content)

    with pytest.raises(tlog.Rejected):
        tlog.verify_tiles(export, tlog.parse_key(vkey(gateway)))
    stranger.run("log", "verify", "--key", vkey(gateway), "--export", export, status=FAILED)
