"""Every edge, against every kind of target: the same decision and the same evidence."""

import pytest

from support import edges
from support.edges import EDGES
from support.gateway import ALLOW_ALL, Gateway
from support.jose import Signer, call_digest, claims
from support.plugins import Unruly
from support.scripted.script import Script

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
EVIDENCE = {
    "counterfoil/intent": {"purpose": "a test"},
    "counterfoil/model": {"id": "scripted", "temperature": 0.5},
    "counterfoil/receipt_context": {"ticket": "T-1"},
    "traceparent": TRACE,
    "tracestate": "vendor=1",
}
SAME_ON_EVERY_EDGE = (
    *("agent", "token", "via", "tool", "server", "arguments", "rules_digest", "decision", "outcome", "reason"),
    *("model", "trace", "approved_by"),
)
# Each with its tool, that tool's argument, and the protocol of the hop to it.
TARGETS = {
    "stdio": ("one__echo", "text", "mcp"),
    "http": ("one__echo", "text", "mcp"),
    "plugin": ("p__echo", "text", "bpc2"),
    "agent": ("travel__send_message", "message", "a2a"),
    "embedded": ("own__echo", "text", "parrot"),
    "built-in": ("context__read", "path", None),
}


@pytest.mark.parametrize("target", TARGETS)
def test_every_edge_gets_the_same_decision_and_leaves_the_same_evidence(gateway, new_key, add_agent, target):
    (tool, argument, protocol), keys = TARGETS[target], {name: new_key(name) for name in ("ana", "bo", "cy")}
    (files := gateway.folder / "files").mkdir()
    for word in ("allowed", "refused", "approved"):
        (files / word).write_text(word)
    {
        "stdio": gateway.add_scripted,
        "http": lambda: gateway.add_scripted(script=Script(transport="http")),
        "plugin": lambda: Unruly(gateway),
        "agent": add_agent,
        "embedded": lambda: setattr(gateway, "is_embedded", True),
        "built-in": lambda: gateway.configure(context={"roots": [files]}),
    }[target]()
    refuse = {"args": {argument: {"equals": "refused"}}, "decision": "deny"}
    ask = {"args": {argument: {"equals": "approved"}}, "decision": "ask", "approvers": list(keys), "quorum": 2}
    gateway.configure(rules=[ALLOW_ALL, refuse, ask], approvers={name: key[0] for name, key in keys.items()})
    gateway.run("lock")
    token = gateway.delegate(gateway.token("lead"), "helper")
    # The binary has no target of another program's.
    usable = [edge for edge in EDGES if (edge, target) != ("cli", "embedded")]

    answers = {}
    for edge in usable:

        def call(word, more=(), edge=edge):
            return edges.call(gateway, edge, token, tool, {argument: word}, {**EVIDENCE, **dict(more)})

        allowed, refused, waiting = call("allowed"), call("refused"), call("approved")
        signatures = [keys[name][1].approval(waiting.pending["proposal"]) for name in ("ana", "cy")]
        approved = call("approved", {"counterfoil/approvals": signatures})
        assert (allowed.text, approved.text) == ("allowed", "approved") and "refused this call" in refused.text, edge
        answers[edge] = [allowed, refused, waiting, approved]

    log = {entry["id"]: entry for entry in gateway.log()}
    assert len(log) == 4 * len(usable)
    expected = [
        ("allow", "ok", None),
        ("deny", "not_run", None),
        ("ask", "not_run", None),
        ("allow", "ok", ["ana", "cy"]),
    ]
    for case, (decision, outcome, approvers) in enumerate(expected):
        receipts = {edge: log[answers[edge][case].receipt] for edge in usable}
        first = receipts[usable[0]]
        assert (first["decision"], first["outcome"], first.get("approved_by")) == (decision, outcome, approvers)
        assert (first["agent"], first["trace"], first["model"]) == ("helper", TRACE, {"asserted": "scripted"})
        for edge, receipt in receipts.items():
            assert all(receipt.get(field) == first.get(field) for field in SAME_ON_EVERY_EDGE), (edge, receipt, first)
            stated = {
                key.removeprefix("counterfoil/"): value for key, value in EVIDENCE.items() if key != "traceparent"
            }
            assert stated.items() <= receipt["evidence"].items() and receipt["source"]["protocol"] == EDGES[edge]
            hops = [(hop["target"], hop["protocol"]) for hop in receipt.get("hops", [])]
            assert hops == ([(tool, protocol)] if protocol and outcome == "ok" else [])
    gateway.run("log", "verify")


@pytest.mark.parametrize("edge", EDGES)
def test_a_target_gets_a_reference_to_the_token_and_never_the_token(gateway, edge):
    server, token = gateway.add_scripted(), gateway.token()

    edges.call(gateway, edge, token, "one__echo", {}, EVIDENCE)

    (call,), (receipt,) = server.calls(), gateway.log()
    ours = {key: value for key, value in call.params["_meta"].items() if key.startswith("counterfoil/")}
    assert ours == {"counterfoil/token_ref": receipt["token"]} and token not in call.raw
    assert call.params["_meta"]["traceparent"] == TRACE and receipt["hops"][0]["request"] == str(call["id"])


@pytest.mark.parametrize("edge", ["openai", "a2a"])
def test_a_nonce_and_a_proof_pass_any_edge(gateway, new_key, edge):
    gateway.add_scripted()
    gateway.configure(rules=[{**ALLOW_ALL, "require": ["nonce", "proof"]}])
    holder, _ = new_key("holder")
    bound = gateway.token("agent", ("--tools", "*", "--holder", holder))
    nonce = gateway.line("preflight", "one__echo", "--token", bound, "--key", gateway.folder / "holder")
    proof = new_proof(gateway, bound, "one__echo")
    evidence = {"counterfoil/token": bound, "counterfoil/proof": proof, "counterfoil/nonce": nonce}

    for _ in range(2):
        edges.call(gateway, edge, gateway.token("carrier"), "one__echo", {}, evidence)

    assert [(entry["agent"], entry["outcome"]) for entry in gateway.log()] == [("agent", "ok"), ("agent", "not_run")]


def new_proof(gateway, token, tool):
    return Signer(gateway.folder / "holder").proof(token, claims(token)["aud"], htm="MCP", call=call_digest(tool, {}))


def test_a_receipt_context_is_limited_and_a_bad_trace_is_ignored(gateway):
    gateway.add_scripted()
    client = gateway.connect()

    assert "4 KiB" in client.call_with({"receipt_context": "x" * 5000}, "one__echo").complaint
    assert not client.request("tools/call", {"name": "one__echo", "_meta": {"traceparent": "00-<script>"}}).failed
    assert all("trace" not in entry for entry in gateway.log())


@pytest.mark.parametrize("protocol", ["mcp", "a2a"])
def test_two_gateways_in_a_row_link_their_receipts(gateway, protocol):
    inner = Gateway(gateway.folder / "inner")
    try:
        inner.add_scripted()
        address = {"url": inner.url} if protocol == "mcp" else {"agent": inner.url.replace("/mcp", "/a2a/tools")}
        gateway.set_server("next", **address, headers={"Authorization": f"Bearer {inner.token('outer')}"})
        calls = {
            "mcp": ("next__one__echo", {"text": "far"}),
            "a2a": ("next__send_message", {"data": {"tool": "one__echo", "arguments": {"text": "far"}}}),
        }

        assert edges.call(gateway, "openai", gateway.token(), *calls[protocol], {"traceparent": TRACE}).text == "far"

        (near,), (far,) = gateway.log(), inner.log()
        assert (near["hops"][0]["receipt"], far["source"]["receipt"]) == (far["id"], near["id"])
        assert (far["source"]["protocol"], far["trace"], far["evidence"]["token_ref"]) == (
            protocol,
            TRACE,
            near["token"],
        )
    finally:
        inner.close()
