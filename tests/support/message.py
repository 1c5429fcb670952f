"""A JSON-RPC message that remembers the exact text it arrived as."""

import json
from typing import Any

from support.protocol import RECEIPT_KEY, Json


class Message(dict[str, Any]):
    def __init__(self, raw: bytes) -> None:
        super().__init__(json.loads(raw))
        self.raw = raw.decode()

    def __repr__(self) -> str:
        return self.raw.strip()[:600]

    @property
    def params(self) -> Json:
        return dict(self.get("params") or {})

    @property
    def result(self) -> Json:
        assert "result" in self, f"expected a result, got {self}"
        return dict(self["result"])

    @property
    def error(self) -> Json:
        assert "error" in self, f"expected an error, got {self}"
        return dict(self["error"])

    @property
    def failed(self) -> bool:
        return "error" in self or bool(self.result.get("isError"))

    @property
    def text(self) -> str:
        """What a successful tool call said."""
        assert not self.failed, f"expected success, got {self}"
        return text_of(self.result)

    @property
    def complaint(self) -> str:
        """What a failed call said, whether as a protocol error or as a tool error."""
        assert self.failed, f"expected a failure, got {self}"
        return str(self.error["message"]) if "error" in self else text_of(self.result)

    @property
    def receipt(self) -> str:
        assert RECEIPT_KEY in self.result.get("_meta", {}), f"no receipt is named in {self}"
        return str(self.result["_meta"][RECEIPT_KEY])


def text_of(result: Json) -> str:
    return "".join(part.get("text", "") for part in result["content"])
