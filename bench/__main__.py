"""Measures a direct connection, nginx and Counterfoil side by side, in interleaved rounds."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from . import hardware, report
from .loads import LOADS, PATHS, Route, Trial
from .measure import Rig, measure
from .processes import BenchError
from .results import Results

ROUNDS = 3
SECONDS = 1.0
QUICK_SECONDS = 0.4


def main() -> int:
    options = parse_options()
    # Unwinds as Ctrl-C does, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(options)
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="loads:\n" + "\n".join(f"  {load.name:<19}{load.title}" for load in LOADS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--quick", action="store_true", help="one short round")
    parser.add_argument(
        "--only",
        action="append",
        choices=[load.name for load in LOADS],
        metavar="NAME",
        help="run only this load; may be repeated",
    )
    parser.add_argument("--paths", type=path_names, default=PATHS, help=f"default: {','.join(PATHS)}")
    parser.add_argument("--rounds", type=positive, metavar="N", help=f"default: {ROUNDS}")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round's figures")
    parser.add_argument("--no-build", action="store_true", help="use the release binaries as they are")
    return parser.parse_args()


def path_names(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= set(PATHS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(PATHS)}")
    return names


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def run(options: argparse.Namespace) -> None:
    plan = choose_trials(options.only, options.paths)
    target = Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
    rig = Rig(
        mcpload=target / "release" / "mcpload",
        counterfoil=target / "release" / "counterfoil",
        nginx=shutil.which("nginx"),
        seconds=QUICK_SECONDS if options.quick else SECONDS,
    )
    rig.require({trial.route.path for trials in plan for trial in trials})
    rounds = options.rounds or (1 if options.quick else ROUNDS)

    results = Results()
    for number in range(rounds):
        for trials in plan:
            print(f"round {number + 1} of {rounds}: {trials[0].load.name}", file=sys.stderr)
            # Rotated, so that no path always runs in the wake of the same other.
            first = number % len(trials)
            for trial in trials[first:] + trials[:first]:
                run_trial(trial, rig, target / "bench", results)

    render = report.as_json if options.json else report.as_markdown
    print(render(results, rounds, hardware.describe(target, rig.nginx)))


def choose_trials(only: list[str] | None, paths: list[str]) -> list[list[Trial]]:
    """The trials of each chosen load."""
    loads = [load for load in LOADS if not only or load.name in only]
    plan = [
        [Trial(load, route) for route in load.routes if route.path in paths or route is Route.DISK]
        for load in loads
    ]
    if not any(plan):
        raise BenchError("none of those loads runs on those paths")
    return [trials for trials in plan if trials]


def run_trial(trial: Trial, rig: Rig, parent: Path, results: Results) -> None:
    # Not the system's temporary folder, which may be in memory, where a flush is free.
    parent.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{trial.load.name}-", dir=parent))
    try:
        results.add(trial, measure(trial, rig, folder))
    except BenchError as error:
        raise BenchError(f"{trial.load.name}, {trial.route.value}: {error}\nkept {folder}") from error
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


if __name__ == "__main__":
    sys.exit(main())
