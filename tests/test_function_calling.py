"""OpenAI's and Anthropic's function calling, under their own SDKs and types."""

import base64
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic.types
import openai
import openai.types.chat
import openai.types.responses
import openapi_spec_validator
import pytest
from jsonschema import validate
from pydantic import TypeAdapter

from support.edges import FORMATS, call_item, model_response, output_of, run_calls
from support.gateway import ALLOW_ALL
from support.http_client import fetch
from support.jose import call_digest
from support.plugins import EXAMPLES
from support.scripted.script import Script

GIF = base64.b64encode(b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x00;").decode()
TOOL_TYPES = {
    "openai": openai.types.responses.FunctionToolParam,
    "openai-chat": openai.types.chat.ChatCompletionFunctionToolParam,
    "anthropic": anthropic.types.ToolParam,
}
ITEM_TYPES = {
    "openai": openai.types.responses.response_input_param.FunctionCallOutput,
    "openai-chat": openai.types.chat.ChatCompletionToolMessageParam,
    "anthropic": anthropic.types.ToolResultBlockParam,
}


def assert_is(kind, value):
    """Validation drops unknown members, so this finds those too."""
    adapter = TypeAdapter(kind)
    assert json.loads(adapter.dump_json(adapter.validate_python(value))) == value


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


@pytest.fixture
def run(gateway, server, format):
    token = gateway.token()

    def run(*calls):
        items = [call_item(format, f"call_{number}", *call) for number, call in enumerate(calls)]
        answer = run_calls(gateway, token, format, model_response(format, "r", items))
        assert [receipt["call_id"] for receipt in answer["receipts"]] == [f"call_{n}" for n in range(len(calls))]
        for item in answer["items"]:
            assert_is(ITEM_TYPES[format], item)
        return answer

    return run


@pytest.fixture
def model(format):
    """Calls one tool, and then says what it was answered."""
    requests = []

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if len(requests) == 1:
                response = model_response(format, "r1", [call_item(format, "c1", "one__echo", {"text": "pong"})])
            else:
                said = {"type": "output_text" if format == "openai" else "text", "text": "it said pong"}
                message = {"type": "message", "role": "assistant", "content": [said]}
                response = {"id": "r2", "output": [message]} if format == "openai" else message
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    with HTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{provider.server_port}", requests
        provider.shutdown()


@pytest.mark.parametrize("format", ["openai", "anthropic"])
def test_the_example_agents_run(gateway, server, model, format):
    url, requests = model
    env = {
        "COUNTERFOIL_URL": gateway.url.removesuffix("/mcp"),
        "COUNTERFOIL_TOKEN": gateway.token(),
        f"{format.upper()}_BASE_URL": url,
        f"{format.upper()}_API_KEY": "unused",
    }

    said = subprocess.check_output([sys.executable, EXAMPLES / f"{format}_agent.py", "m", "ping?"], env=env, text=True)

    last = requests[1]["input"][-1] if format == "openai" else requests[1]["messages"][-1]["content"][0]
    assert said == "it said pong\n" and output_of(last) == "pong"
    (receipt,) = gateway.log()
    assert (receipt["model"], receipt["source"]) == ({"asserted": "scripted"}, {"protocol": format, "request": "c1"})


@pytest.mark.parametrize("format", ["openai-chat"])
def test_the_chat_sdk_drives_it(gateway, server, model, format):
    (url, requests), token = model, gateway.token()
    chat = openai.OpenAI(base_url=url, api_key="unused").chat.completions
    tools = gateway.api("GET", "openai-chat/tools", token)[1]

    response = chat.create(model="m", tools=tools, messages=[{"role": "user", "content": "ping?"}])
    items = run_calls(gateway, token, format, response.model_dump())["items"]
    chat.create(model="m", tools=tools, messages=[response.choices[0].message, *items])

    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "c1", "content": "pong"}


def test_the_tools_are_the_callers_and_have_schemas_that_providers_take(gateway, format):
    either = {"anyOf": [{"properties": {"a": {"type": "array"}}}, {"properties": {"b": {"type": "string"}}}]}
    schemas = {"bare": {"type": "object"}, "either": {"type": "object", **either}}
    definitions = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    gateway.add_scripted(script=Script(tools=["hidden"], definitions=definitions))

    tools = gateway.api("GET", f"{format}/tools", gateway.token(scope=("--tools", "one__bare", "one__either")))[1]

    for tool in tools:
        assert_is(TOOL_TYPES[format], tool)
    assert [tool.get("input_schema") or tool.get("function", tool)["parameters"] for tool in tools] == [
        {"type": "object", "properties": {}},
        {"type": "object", "properties": {"a": {"type": "array", "items": {}}, "b": {"type": "string"}}},
    ]


def test_no_call_spoils_another(gateway, server, run, format):
    rules = [{"tools": ["one__count"], "decision": "deny"}, {"tools": ["one__steps"], "decision": "ask"}]
    gateway.configure(rules=[ALLOW_ALL, *rules])
    calls = {
        "refused this call": ("one__count", {}),
        "needs the approval": ("one__steps", {}),
        "not JSON": ("one__echo", '{"text": "cut'),
        "Unknown tool": ("one__nothing", {}),
        "quota spent": ("one__fail", {}),
        "fine": ("one__echo", {"text": "fine"}),
    }

    answer = run(*calls.values())

    assert all(words in output_of(item) for words, item in zip(calls, answer["items"], strict=True))
    assert [item.get("is_error") for item in answer["items"]] == [format == "anthropic" or None] * 5 + [None]
    assert {receipt["receipt_ref"] for receipt in answer["receipts"]} == {entry["id"] for entry in gateway.log()}


def test_each_kind_of_output_has_its_form(run, format):
    image = {"type": "image", "mimeType": "image/png", "data": GIF}
    results = [
        {"content": [{"type": "text", "text": ' "as it is" '}]},
        {"content": [], "structuredContent": {"n": 12345678901234567890}},
        {"content": []},
        {"content": [{"type": "text", "text": "half \ud83d"}]},
        {"content": [{"type": "text", "text": ""}, image]},
        {"content": [{**image, "data": "bm90IGFuIGltYWdl"}]},
    ]

    answer = run(*[("one__raw", {"result": json.dumps(result)}) for result in results])

    text, structured, nothing, broken, shown, false = map(output_of, answer["items"])
    assert (text, json.loads(structured), nothing) == (' "as it is" ', results[1]["structuredContent"], "{}")
    assert broken.encode().startswith(b"half ") and "left_out" in false
    images = {
        "openai": [{"type": "input_image", "image_url": f"data:image/gif;base64,{GIF}"}],
        "anthropic": [{"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": GIF}}],
    }
    assert shown == images[format] if format in images else "left_out" in shown


def test_a_stream_is_an_array_of_its_chunks(gateway, run):
    gateway.is_embedded = True

    (item,) = run(("own__echo", {"text": "one two three"}))["items"]

    assert json.loads(output_of(item)) == ["one ", "two ", "three"]


@pytest.mark.parametrize("most", [2, 4])
def test_calls_run_at_once_within_the_runs_ceiling(gateway, server, most):
    token = gateway.token(scope=("--tools", "*", "--run", gateway.line("run", "start", "--max-parallel", str(most))))
    items = [call_item("openai", f"c{n}", "one__hold", {"text": str(n)}) for n in range(4)]
    assert gateway.url

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(run_calls, gateway, token, "openai", items)
        server.await_calls("hold", most)
        assert not gateway.log() and len(server.calls()) == most
        server.open_gate()

    assert [item["output"] for item in answer.result()["items"]] == list("0123")


def test_a_call_that_the_model_did_not_finish_is_not_made(gateway, server, format):
    items = [call_item(format, id, "one__echo", {"text": id}) for id in ("whole", "cut")]
    response = model_response(format, "r", items)
    holder = {"openai": items[1], "openai-chat": response.get("choices", [{}])[0], "anthropic": response}[format]
    holder |= {"status": "incomplete", "finish_reason": "length", "stop_reason": "max_tokens"}

    whole, cut = map(output_of, run_calls(gateway, gateway.token(), format, response)["items"])

    assert whole == "whole" and "cut off" in cut and len(server.calls()) == 1


def test_tuples_nested_branches_and_references_stay_valid_and_odd_names_are_left_out(gateway):
    pair, same = {"type": "array", "items": [{"type": "string"}]}, {"$ref": "#/allOf/0/properties/a"}
    branches = [{"properties": {"a": pair}, "required": ["a"]}, {"oneOf": [{"properties": {"b": same}}]}]
    schemas = {"deep": {"allOf": branches}, "odd": {"properties": {"$filter": {}}}}
    definitions = [{"name": name, "inputSchema": {"type": "object", **schema}} for name, schema in schemas.items()]
    gateway.add_scripted(script=Script(tools=[], definitions=definitions))

    (tool,) = gateway.api("GET", "anthropic/tools", gateway.token())[1]

    validate({"a": ["x"], "b": ["y"]}, tool["input_schema"])
    assert (tool["input_schema"]["required"], list(tool["input_schema"]["properties"])) == (["a"], ["a", "b"])


def test_a_body_that_cannot_be_meant_is_refused_by_name(gateway, server):
    token, item = gateway.token(), call_item("openai-chat", "c", "one__echo", {})
    twice = {"choices": model_response("openai-chat", "r", [item])["choices"] * 2}

    for route, body, status, words in [
        ("openai", model_response("openai-chat", "r", [item]), 400, "in the format openai-chat"),
        ("openai-chat", twice, 400, "several choices"),
        ("anthropic", {"type": "error", "error": {}}, 400, "a model's response"),
        ("openai-chat", [item] * 1001, 400, "1000 calls"),
        ("gemini", [], 404, "formats are"),
    ]:
        answer = gateway.api("POST", f"{route}/calls", token, body)
        assert answer[0] == status and words in answer[1]["error"]["message"]
    assert not server.calls()


def test_a_revoked_token_is_turned_away_on_record(gateway, server):
    token = gateway.token()
    gateway.run("token", "revoke", token)

    assert gateway.api("POST", "openai/calls", token, [call_item("openai", "c", "one__echo", {})])[0] == 401
    assert [entry["decision"] for entry in gateway.log()] == ["deny"]


@pytest.mark.parametrize(("calls", "runs"), [(1, 1), (2, 0)])
def test_one_proof_of_possession_covers_one_call(gateway, server, new_key, calls, runs):
    holder, signer = new_key("holder")
    token, url = (
        gateway.token(scope=("--tools", "*", "--holder", holder)),
        gateway.url.replace("mcp", "v1/openai/calls"),
    )
    headers = {"Authorization": f"DPoP {token}", "DPoP": signer.proof(token, url, call=call_digest("one__echo", {}))}

    fetch("POST", url, headers, {"items": [call_item("openai", f"c{n}", "one__echo", {}) for n in range(calls)]})

    assert len(server.calls()) == runs and len(gateway.log()) == calls


def test_the_openapi_document_is_valid_and_true(gateway, server):
    token, document = gateway.token(), json.loads(fetch("GET", gateway.url.replace("mcp", "openapi.json"), {}).body)
    openapi_spec_validator.validate(document)

    for path, body in {
        "/v1/{format}/calls": [call_item("openai", "c", "one__echo", {})],
        "/v1/tokens": {"agent": "helper", "grants": [{"tools": ["one__*"]}], "budget": {"calls": 2}, "ttl": "1m"},
        "/v1/preflight": {"name": "one__echo"},
        "/v1/runs": {"ceiling": {"max_calls": 3}, "task": {"id": "t", "intent": "a test"}},
    }.items():
        operation = document["paths"][path]["post"]
        status, answer = gateway.api("POST", path.format(format="openai").removeprefix("/v1/"), token, body)
        assert status == 200
        for value, described in [(body, operation["requestBody"]), (answer, operation["responses"]["200"])]:
            validate(
                value, {**described["content"]["application/json"]["schema"], "components": document["components"]}
            )
