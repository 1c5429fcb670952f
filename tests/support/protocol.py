"""Names and header rules of MCP that the test client and the scripted server both need."""

import base64
from typing import Any

Json = dict[str, Any]

LEGACY = "2025-11-25"
MODERN = "2026-07-28"

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
RECEIPT_KEY = "counterfoil/receipt"

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
LEGACY_RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

NAMING_PARAMETER = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


def header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def routing_headers(request: Json) -> dict[str, str]:
    """The headers that mirror a 2026-07-28 request's body."""
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": request["method"]}
    params = request.get("params") or {}
    if isinstance(name := params.get(NAMING_PARAMETER.get(request["method"])), str):
        headers["Mcp-Name"] = header_value(name)
    # The scripted server's one x-mcp-header parameter.
    if isinstance(arguments := params.get("arguments"), dict) and "region" in arguments:
        headers["Mcp-Param-Region"] = header_value(arguments["region"])
    return headers
