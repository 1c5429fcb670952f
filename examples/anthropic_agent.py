"""An Anthropic agent with the gateway's tools. Needs `pip install anthropic`, ANTHROPIC_API_KEY and
COUNTERFOIL_TOKEN.

python anthropic_agent.py MODEL "What does the README say?"
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

from anthropic import Anthropic


def gateway(route: str, body: str | None = None) -> Any:
    url = f"{os.environ.get('COUNTERFOIL_URL', 'http://127.0.0.1:7878')}/v1/anthropic/{route}"
    headers = {"Authorization": f"Bearer {os.environ['COUNTERFOIL_TOKEN']}"}
    return json.load(urlopen(Request(url, body.encode() if body else None, headers)))


model, question = sys.argv[1:]
client, tools = Anthropic(), gateway("tools")
messages: list[Any] = [{"role": "user", "content": question}]
for _ in range(20):
    response = client.messages.create(model=model, max_tokens=4096, tools=tools, messages=messages)
    items = gateway("calls", response.model_dump_json())["items"]
    if not items:
        break
    messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": items}]
print("".join(block.text for block in response.content if block.type == "text"))
