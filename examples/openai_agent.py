"""An OpenAI agent whose tools are the gateway's. Needs `pip install openai`, OPENAI_API_KEY and COUNTERFOIL_TOKEN.

python openai_agent.py MODEL "What does the README say?"
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

from openai import OpenAI


def gateway(route: str, body: str | None = None) -> Any:
    url = f"{os.environ.get('COUNTERFOIL_URL', 'http://127.0.0.1:7878')}/v1/openai/{route}"
    headers = {"Authorization": f"Bearer {os.environ['COUNTERFOIL_TOKEN']}"}
    return json.load(urlopen(Request(url, body.encode() if body else None, headers)))


model, question = sys.argv[1:]
client, tools = OpenAI(), gateway("tools")
conversation: list[Any] = [{"role": "user", "content": question}]
for _ in range(20):
    response = client.responses.create(model=model, tools=tools, input=conversation)
    items = gateway("calls", response.model_dump_json())["items"]
    if not items:
        break
    conversation += [*response.output, *items]
print(response.output_text)
