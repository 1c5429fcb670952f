"""Whoever edits the store is found out."""

import contextlib
import shutil
import sqlite3

import pytest

from support.gateway import FAILED
from support.waiting import PATIENCE

SWAP = """
    UPDATE receipts SET idx = 1000 WHERE idx = 1;
    UPDATE receipts SET idx = 1 WHERE idx = 2;
    UPDATE receipts SET idx = 2 WHERE idx = 1000;
"""
EDITS = {
    "receipt-replaced": "UPDATE receipts SET entry = (SELECT entry FROM receipts WHERE idx = 0) WHERE idx = 1",
    "receipt-edited": "UPDATE receipts SET entry = altered(entry, '.ey', '.ez') WHERE idx = 1",
    "receipt-removed": "DELETE FROM receipts WHERE idx = 1",
    "first-receipt-removed": "DELETE FROM receipts WHERE idx = 0",
    "receipt-removed-and-gap-closed": "DELETE FROM receipts WHERE idx = 3; UPDATE receipts SET idx = 3 WHERE idx = 4",
    "receipts-reordered": SWAP,
    "arguments-edited": "UPDATE receipts SET arguments = altered(arguments, 'payload', 'playoad') WHERE idx = 1",
    "arguments-edited-and-salt-dropped": """
        UPDATE receipts SET arguments = altered(arguments, 'payload', 'playoad'), salt = NULL WHERE idx = 1
    """,
    "arguments-of-another-call": """
        UPDATE receipts SET (salt, arguments) = (SELECT salt, arguments FROM receipts WHERE idx = 0) WHERE idx = 1
    """,
    "arguments-removed-without-an-erasure": "UPDATE receipts SET arguments = NULL, salt = NULL WHERE idx = 1",
    "tail-cut": "DELETE FROM receipts WHERE idx >= 3",
    "all-removed": "DELETE FROM receipts",
}


def altered(value, old, new):
    changed = value.replace(old.encode(), new.encode()) if isinstance(value, bytes) else value.replace(old, new)
    assert changed != value
    return changed


def edit_store(gateway, statements):
    with contextlib.closing(sqlite3.connect(gateway.state / "store.db")) as store:
        store.create_function("altered", 3, altered)
        store.executescript(statements)
        assert store.total_changes > 0


def make_calls(gateway, count):
    client = gateway.connect()
    for number in range(count):
        client.call("one__echo", text=f"payload-{number}")
    gateway.stop()
    gateway.run("log", "verify")


def copy_store(source, destination):
    destination.mkdir(exist_ok=True)
    for stale in destination.glob("store.db*"):
        stale.unlink()
    for file in source.glob("store.db*"):
        shutil.copy(file, destination)


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


@pytest.fixture
def rolled_back(gateway, server):
    """The store as it was three calls ago. Returns a checkpoint taken before the rollback."""
    make_calls(gateway, 2)
    copy_store(gateway.state, gateway.folder / "backup")
    make_calls(gateway, 3)
    saved = gateway.folder / "saved-checkpoint"
    saved.write_text(gateway.run("log", "checkpoint").stdout)
    copy_store(gateway.folder / "backup", gateway.state)
    return saved


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_fails_verification(gateway, server, edit):
    make_calls(gateway, 5)

    edit_store(gateway, EDITS[edit])

    assert gateway.run("log", "verify", status=FAILED).stderr


def test_a_rollback_fails_verification(gateway, rolled_back):
    assert "checkpoint" in gateway.run("log", "verify", status=FAILED).stderr


def test_a_rollback_stops_the_gateway_from_starting(gateway, server, rolled_back):
    serving = gateway.spawn("serve", "--http", "127.0.0.1:0")

    assert serving.process.wait(PATIENCE) == FAILED
    assert "checkpoint" in serving.stderr
    gateway.call("one__echo", {"text": "too late"}, status=FAILED)
    assert len(server.calls()) == 5


@pytest.mark.parametrize("regrown", [0, 4])
def test_a_saved_checkpoint_exposes_a_rollback_that_hid_its_tracks(gateway, rolled_back, regrown):
    (gateway.state / "checkpoint").unlink()
    gateway.run("log", "verify", status=FAILED)
    gateway.run("log", "checkpoint", "--accept")
    make_calls(gateway, regrown)

    gateway.run("log", "verify", "--since", rolled_back, status=FAILED)


def test_a_forged_checkpoint_fails_verification(gateway, server):
    make_calls(gateway, 5)
    checkpoint = gateway.state / "checkpoint"

    edit_store(gateway, EDITS["tail-cut"])
    checkpoint.write_text(altered(checkpoint.read_text(), "\n5\n", "\n3\n"))

    gateway.run("log", "verify", status=FAILED)
