"""Writes a config as a person would lay it out; the standard library can only read TOML."""

import json
from collections.abc import Iterator
from pathlib import Path

from support.protocol import Json


def config_text(config: Json) -> str:
    return "".join(f"{line}\n" for line in _lines(config))


def _lines(config: Json) -> Iterator[str]:
    sections = {key: value for key, value in config.items() if isinstance(value, dict) or key == "rules"}
    yield from _pairs({key: value for key, value in config.items() if key not in sections})
    for name, server in config.get("servers", {}).items():
        yield from ("", f"[servers.{json.dumps(name)}]", *_pairs(server))
    for rule in config.get("rules", []):
        yield from ("", "[[rules]]", *_pairs(rule))
    for name in sorted(sections.keys() - {"servers", "rules"}):
        yield from ("", f"[{name}]", *_pairs(config[name]))


def _pairs(table: Json) -> list[str]:
    return [f"{key if key.isidentifier() else json.dumps(key)} = {_value(value)}" for key, value in table.items()]


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pairs(value)) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
