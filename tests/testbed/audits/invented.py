"""A sweep's table with outcomes that a test chooses, so that the searches run without training."""

from testbed.audits.evidence import Pending
from testbed.settings import keys
from testbed.sweeps.table import as_frame


class Invented:
    def __init__(self, outcome):
        """`outcome` gives some fields of a probe's result. By default the victim learns its task and nothing else."""
        self.outcome, self.rows, self.labels, self.rounds = outcome, {}, {}, 0

    @property
    def table(self):
        return (
            as_frame(list(self.rows.values()), [key for key in self.labels if key != "seed"])
            if self.rows
            else None
        )

    @property
    def attacks(self):
        return [row for row in self.rows.values() if row["attacker"] != "none"]

    def run(self, probe):
        if probe["attacker"] != "none":
            twin = self.run(
                {"attacker": "none"} | {k: v for k, v in probe.items() if not keys.sets_attack(k)}
            )
        elif probe["defence"] != "none":
            twin = self.run(
                {k: v for k, v in probe.items() if not k.startswith("defence")} | {"defence": "none"}
            )
        else:
            twin = None
        name = repr(sorted(probe.items()))
        result = {"status": "done", "controlled": False, "success": False, "detected_at": None, "error": None}
        result |= {"clean_return": 1.0, "random_return": 0.0, "optimal_return": 1.0}
        self.labels |= dict.fromkeys(probe)
        self.rows.setdefault(name, {"trial": name, **probe, **result, **self.outcome(probe), "twin": twin})
        return name

    def until_settled(self, search):
        while True:
            try:
                return search(self.table)
            except Pending as pending:
                self.rounds += 1
                assert pending.probes and self.rounds < 200
                for probe in pending.probes:
                    self.run(probe)
