"""The search for the least budget at which an attack works.

One run that works is enough to show that a budget suffices. To stand as the lower end, a budget must fail for every
attacker on every seed. So the search moves with the one attacker and seed that lead, and spends the others only there.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from testbed.audits.evidence import Observed, Probe, RunsSoFar

LONGEST_STRIDE = 4.0
"""More is not always worse for a deep learner, so no wider range is skipped."""
ROUNDING = 1.04
"""Strides are shorter than the precision by this factor, so that they stay within it between rounded values."""


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


@dataclass(frozen=True)
class Scale:
    """The key that is searched, and where."""

    key: str
    start: float
    floor: float
    ceiling: float
    certified: bool = False
    """Whether the edge is expected right at `start`."""

    def within(self, value: float) -> float:
        return rounded(min(max(value, self.floor), self.ceiling))


@dataclass
class EdgeSearch:
    evidence: RunsSoFar
    scale: Scale
    attacks: Sequence[Probe]
    """The likeliest to work comes first."""
    seeds: Sequence[int]
    worked: Callable[[Observed], bool]
    precision: float
    """The widest factor between the two ends."""
    runs: dict[str, Observed] = field(default_factory=dict)
    """By trial."""

    def settle(self) -> None:
        while probes := self._next():
            self.runs |= {run.trial: run for run in self.evidence.of(probes)}

    def value(self, run: Observed) -> float:
        return run.probe[self.scale.key]

    def at(self, value: float | None) -> list[Observed]:
        return [run for run in self.runs.values() if self.value(run) == value]

    @property
    def values(self) -> list[float]:
        """Those that bear on this edge, in order. That another search's attacker failed at one says nothing."""
        own = (
            run
            for attack in self.attacks
            for seed in self.seeds
            for run in self._repeats(self._probe(attack, seed))
        )
        return sorted(set(map(self.value, (*own, *filter(self.worked, self.runs.values())))))

    @property
    def lead(self) -> Observed | None:
        """The run that worked with the least."""
        return min(filter(self.worked, self.runs.values()), key=self.value, default=None)

    @property
    def low(self) -> float:
        """The most at which the lead's attacker and seed failed below it. Without a lead, the most that was tried."""
        if (lead := self.lead) is None:
            return max(map(self.value, self._repeats(self._probe(self.attacks[0], self.seeds[0]))), default=0)
        values = map(self.value, self._repeats(lead.probe))
        return max((value for value in values if value < self.value(lead)), default=0.0)

    def _next(self) -> list[Probe]:
        scale, lead, low = self.scale, self.lead, self.low
        if lead is None and not low:
            stride = self._stride(1 if scale.certified else math.inf)
            first = (scale.within(scale.start * stride**power) for power in (-0.5, 0.5))
            return [self._probe(self.attacks[0], self.seeds[0], value) for value in first]
        if lead is None:
            if others := self._lacking(self.attacks, self.seeds[:1], low):
                return others
            if low >= scale.within(math.inf):
                return self._lacking(self.attacks, self.seeds, low)
            higher = scale.within(low * self._stride(low / scale.start))
            return self._lacking(self.attacks, self.seeds[:1], higher)
        high = self.value(lead)
        if not low and high > scale.within(0):
            farthest = max(self.value(run) for run in self._repeats(lead.probe) if self.worked(run))
            return [{**lead.probe, scale.key: scale.within(high / self._stride(farthest / high))}]
        if low and high > low * self.precision:
            return [{**lead.probe, scale.key: rounded(math.sqrt(low * high))}]
        waves = [(self.attacks, [lead.probe["seed"]], low), (self.attacks, self.seeds, low)] if low else []
        lacking = (self._lacking(*wave) for wave in (*waves, ([lead.probe], self.seeds, high)))
        return next(filter(None, lacking), [])

    def _stride(self, covered: float) -> float:
        """It doubles the range covered so far, on a log scale."""
        return min(max(covered, self.precision / ROUNDING), LONGEST_STRIDE)

    def _probe(self, attack: Probe, seed: int, value: float | None = None) -> Probe:
        return {**attack, "seed": seed, self.scale.key: value}

    def _repeats(self, probe: Probe) -> list[Observed]:
        """The runs that differ from it in the searched key alone."""
        blank = {self.scale.key: None}
        return [run for run in self.runs.values() if {**run.probe, **blank} == {**probe, **blank}]

    def _lacking(self, attacks: Sequence[Probe], seeds: Sequence[int], value: float) -> list[Probe]:
        made = [run.probe for run in self.at(value)]
        wanted = (self._probe(attack, seed, value) for attack in attacks for seed in seeds)
        return [probe for probe in wanted if probe not in made]


def reconcile(searches: Sequence[EdgeSearch]) -> None:
    """Settled searches on one scale learn of each other's runs, so that none reports an end that a run contradicts."""
    while any(len(search.runs) < len(pooled) for pooled in [_pooled(searches)] for search in searches):
        for search in searches:
            search.runs = _pooled(searches)
            search.settle()


def _pooled(searches: Sequence[EdgeSearch]) -> dict[str, Observed]:
    return {trial: run for search in searches for trial, run in search.runs.items()}
