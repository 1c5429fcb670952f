"""Every round's figures, and their medians."""

import statistics

from .loads import Load, Route, Trial

# One round's figures, by the names that mcpload gives them. What was not measured is absent.
Sample = dict[str, float]


class Results:
    def __init__(self) -> None:
        self.samples: dict[Trial, list[Sample]] = {}

    def add(self, trial: Trial, sample: Sample) -> None:
        self.samples.setdefault(trial, []).append(sample)

    def medians(self, trial: Trial) -> Sample:
        rounds = self.samples.get(trial, [])
        names = dict.fromkeys(name for sample in rounds for name in sample)
        return {
            name: statistics.median(sample[name] for sample in rounds if name in sample) for name in names
        }

    def median(self, load: Load, route: Route, figure: str) -> float:
        """Raises KeyError if this run did not measure it."""
        return self.medians(Trial(load, route))[figure]

    def receipts_checked(self) -> int:
        return int(sum(sample.get("receipts", 0) for rounds in self.samples.values() for sample in rounds))
