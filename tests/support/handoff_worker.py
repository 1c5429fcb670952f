"""Takes and acknowledges capsules until it is killed, and notes each acknowledgement that was confirmed."""

import http.client
import json
import os
import random
import sys
import time
from typing import Any

LIFETIME = 300


def post(connection: http.client.HTTPConnection, token: str, route: str, body: Any) -> tuple[int, Any]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        connection.request("POST", f"/v1/handoffs{route}", json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    except (OSError, http.client.HTTPException):
        connection.close()
        time.sleep(0.02)
        return 0, {}


def work(token: str, notes: str, port: int) -> None:
    connection, end = http.client.HTTPConnection("127.0.0.1", port), time.monotonic() + LIFETIME
    confirmed = os.open(notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    while time.monotonic() < end:
        _, taken = post(connection, token, "/take", {"lease_time": "1s", "wait": "200ms"})
        if "id" in taken:
            verb = "nack" if taken["task"].endswith("00") or random.random() < 0.02 else "ack"
            status, _ = post(connection, token, f"/{taken['id']}/{verb}", {"lease": taken["lease"]})
            if (verb, status) == ("ack", 200):
                os.write(confirmed, f"{taken['id']}\n".encode())


if __name__ == "__main__":
    work(sys.argv[1], sys.argv[2], int(sys.argv[3]))
