"""Renders a run as Markdown or JSON."""

import json
from collections.abc import Callable, Sequence

from .results import Results
from .targets import Target, evaluate


def _duration(microseconds: float) -> str:
    if microseconds < 20:
        return f"{microseconds:.1f} µs"
    return f"{microseconds:,.0f} µs" if microseconds < 1000 else f"{microseconds / 1000:,.2f} ms"


COLUMNS: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("Calls/s", "calls_per_s", lambda rate: f"{rate:,.0f}"),
    ("p50", "p50_us", _duration),
    ("p99", "p99_us", _duration),
    ("CPU per call", "cpu_us_per_call", _duration),
    ("Peak memory", "peak_rss_kib", lambda kib: f"{kib / 1024:,.1f} MiB"),
    ("Stored per call", "stored_bytes_per_call", lambda size: f"{size:,.0f} B"),
)


def as_markdown(results: Results, rounds: int, hardware: dict[str, str]) -> str:
    notes = [
        f"Medians of {rounds} interleaved rounds." if rounds > 1 else "One round.",
        "Calls carry 256 B unless stated. CPU and memory are of the proxy or gateway alone.",
    ]
    if receipts := results.receipts_checked():
        notes.append(f"Every log verified, with one receipt for each of {receipts:,} calls.")
    sections = [
        _figures(results),
        _targets(results),
        " ".join(notes),
        f"Hardware: {'; '.join(hardware.values())}.",
    ]
    return "\n\n".join(section for section in sections if section)


def as_json(results: Results, rounds: int, hardware: dict[str, str]) -> str:
    figures = [
        {
            "load": trial.load.name,
            "path": trial.route.value,
            "median": results.medians(trial),
            "rounds": samples,
        }
        for trial, samples in results.samples.items()
    ]
    targets = [
        {
            "title": target.title,
            "value": value,
            "unit": target.unit,
            "target": target.bound and vars(target.bound),
            "met": target.bound and target.bound.holds(value),
        }
        for target, value in evaluate(results)
    ]
    return json.dumps(
        {
            "rounds": rounds,
            "hardware": hardware,
            "receipts_checked": results.receipts_checked(),
            "figures": figures,
            "targets": targets,
        }
    )


def _figures(results: Results) -> str:
    rows, previous = [], None
    for trial in results.samples:
        medians = results.medians(trial)
        cells = (show(medians[figure]) if figure in medians else "" for _, figure, show in COLUMNS)
        rows.append([trial.load.title if trial.load != previous else "", trial.route.value, *cells])
        previous = trial.load
    return _table(["Load", "Path", *(heading for heading, _, _ in COLUMNS)], rows, text_columns=2)


def _targets(results: Results) -> str:
    rows = [_target_row(target, value) for target, value in evaluate(results)]
    return _table(["Counterfoil", "Measured", "Target", "Met"], rows, text_columns=1) if rows else ""


def _target_row(target: Target, value: float) -> list[str]:
    measured = f"{value:,.3f} {target.unit}".strip()
    if target.bound is None:
        return [target.title, measured, "", ""]
    bound = f"{target.bound.comparison} {target.bound.limit:g} {target.unit}".strip()
    return [target.title, measured, bound, "yes" if target.bound.holds(value) else "**no**"]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Padded, so that it also reads well in a terminal. Columns after the text ones align right."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * width if n < text_columns else "-" * (width - 1) + ":" for n, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(widths[n]) if n < text_columns else cell.rjust(widths[n])
            for n, cell in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [headings, rule, *rows]))
