"""Payloads can be removed for good, and the log still verifies."""

import time
from datetime import UTC, datetime

import pytest

from support import tlog
from support.gateway import BAD_USAGE

SECRET = "a-secret-worth-erasing"


def files_holding(gateway, words):
    files = (path for path in gateway.state.rglob("*") if path.is_file())
    return [path.name for path in files if words.encode() in path.read_bytes()]


def proven_entries(gateway, receipts):
    key = tlog.parse_key(gateway.run("log", "key").stdout.strip())
    return [tlog.verify_proof(gateway.run("log", "prove", receipt).stdout, key).entry for receipt in receipts]


@pytest.mark.parametrize("while_serving", [False, True])
def test_erasing_everything_leaves_no_trace(gateway, while_serving):
    gateway.add_scripted()
    client = gateway.connect()
    # The longer one spills over a database page.
    receipts = [client.call("one__echo", text=SECRET * repeats).receipt for repeats in (1, 40, 300)]
    if not while_serving:
        gateway.stop()
    entries = proven_entries(gateway, receipts)
    assert files_holding(gateway, SECRET)

    gateway.run("log", "erase", "--all")

    assert files_holding(gateway, SECRET) == []
    assert [(entry["id"], entry["arguments"]) for entry in gateway.log()] == [(receipt, None) for receipt in receipts]
    assert proven_entries(gateway, receipts) == entries
    gateway.run("log", "verify")


def test_erasing_before_a_time_keeps_later_arguments(gateway):
    gateway.add_scripted()
    gateway.call("one__echo", {"text": SECRET})
    time.sleep(0.01)
    between = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    gateway.call("one__echo", {"text": "recent"})

    gateway.run("log", "erase", "--before", between)

    assert [entry["arguments"] for entry in gateway.log()] == [None, {"text": "recent"}]
    assert files_holding(gateway, SECRET) == []
    gateway.run("log", "verify")


def test_erasing_by_age_keeps_young_arguments(gateway):
    gateway.add_scripted()
    gateway.call("one__echo", {"text": "recent"})

    gateway.run("log", "erase", "--before", "1h")

    assert [entry["arguments"] for entry in gateway.log()] == [{"text": "recent"}]


def test_erasing_must_be_told_how_much(gateway):
    gateway.add_scripted()
    gateway.call("one__echo", {"text": "kept"})

    gateway.run("log", "erase", status=BAD_USAGE)

    assert [entry["arguments"] for entry in gateway.log()] == [{"text": "kept"}]
