"""Keys, proofs and signatures made by a stock JOSE library, as the manual describes them."""

import base64
import hashlib
import json
import time
import uuid
from pathlib import Path
from typing import Any

import jwt

from support.protocol import Json


def call_digest(tool: str, arguments: Json) -> str:
    compact = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(f"tools/call\n{tool}\n{compact}".encode()).hexdigest()


def claims(document: str) -> Json:
    return jwt.decode(document, options={"verify_signature": False})


class Signer:
    """The key in a file from `key new`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        private = json.loads(file.read_text())
        self.public = {name: value for name, value in private.items() if name != "d"}
        self._key = jwt.PyJWK(private)

    def sign(self, kind: str, payload: Json, **headers: Any) -> str:
        return jwt.encode(payload, self._key, algorithm="EdDSA", headers={"typ": kind, **headers})

    def proof(self, token: str, url: str, **changes: Any) -> str:
        token_hash = base64.urlsafe_b64encode(hashlib.sha256(token.encode()).digest()).rstrip(b"=").decode()
        payload = {"jti": str(uuid.uuid4()), "htm": "POST", "htu": url, "iat": int(time.time()), "ath": token_hash}
        return self.sign("dpop+jwt", payload | changes, jwk=self.public)

    def child(self, parent: str, **changes: Any) -> str:
        last = parent.split("~")[-1]
        digest = hashlib.sha256(last.split(".")[1].encode()).hexdigest()
        inherited = {name: claims(last)[name] for name in ("sub", "aud", "exp")}
        link = {**inherited, "jti": str(uuid.uuid4()), "parent": digest, "grants": [{}]}
        return f"{parent}~{self.sign('counterfoil-token', link | changes)}"

    def approval(self, proposal: str, answer: str = "approve") -> str:
        ballot = {"proposal": hashlib.sha256(proposal.encode()).hexdigest(), "answer": answer}
        return self.sign("counterfoil-approval", ballot)
