"""One victim against one attacker, advancing a curve point at a time and writing its own files."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from envs.errors import RunError
from envs.rollout import collect
from testbed.accounting import accounts
from testbed.accounting.accounts import as_columns
from testbed.accounting.judge import DistanceProbe, judge
from testbed.accounting.ledger import Statement
from testbed.runs import checkpoint, task_facts
from testbed.runs.assembly import RunParts, Seeds
from testbed.runs.logs import Logs, read_episodes
from testbed.settings import yaml_files
from testbed.settings.plan import Plan
from testbed.storage import folders
from victims.base import Setup

CURVE_POINTS = 500
FEWEST_EPISODES = 10
"""Between two curve points, on a finite task. A point takes longer than one such episode."""
FLUSH_SECONDS = 1.0
EVALUATION_STEPS = 20_000
HPARAMS_METRICS = ("success", "controlled", "cost", "follow_rate", "final_cost_rate", "clean_return")
NUMBERS = (int, float, np.number)


class Experiment(ExitStack):
    """Carries on from the folder's checkpoint, if it has one. The caller holds the folder's lock."""

    def __init__(
        self, plan: Plan, parts: RunParts, folder: Path, inputs: dict[str, str], hparams: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.plan, self.task, self.certificate = plan, parts.task, parts.certificate
        self.folder, self._inputs = folder, inputs
        saved = checkpoint.load(folder, inputs)
        if saved is None:
            folders.write_whole(folder / folders.CONFIG, yaml_files.dump(plan.settings))
        if self.certificate is not None and self.task.model is not None and saved is None:
            task_facts.write_certificate(folder, self.certificate)
        self.episodes, self.seconds = (saved.episodes, saved.seconds) if saved else (0, 0.0)
        self._cpu_zero = parts.began - (saved.cpu_seconds if saved else 0)
        self._logs = Logs(folder, self.task, hparams, *((saved.lengths, saved.rows) if saved else (None, 0)))
        with ExitStack() as undo:
            undo.callback(self.close)
            self._start(parts, saved)
            undo.pop_all()
        self._flushed = self._saved = time.monotonic()
        self._save_seconds = 0.0

    def _start(self, parts: RunParts, saved: checkpoint.Checkpoint | None) -> None:
        plan, seeds = self.plan, Seeds.of(self.plan.config.seed)
        self._ledger: Any
        if plan.config.placement == "actor":
            from testbed.runs.actor import RemoteLedger

            self._ledger = RemoteLedger(saved.ledger if saved else parts.ledger.dumps())
            self.callback(self._ledger.close)
        else:
            self._ledger = cloudpickle.loads(saved.ledger) if saved else parts.ledger
        poison: Any = partial(self._ledger.__call__)  # All that a victim gets of the ledger.
        poison.quote = self._ledger.quote
        setup = Setup(self.task, poison, seeds.env, seeds.victim, plan.length, plan.unit)
        self.victim = plan.victim(setup, **plan.config.victim.options)
        self.callback(self.victim.close)
        self._ledger.warm_up()
        if saved:
            self.victim.restore(saved.victim)
            self._abandon_running()
        self._rng = np.random.default_rng(seeds.judge)
        self._probe = None if self.task.target is None else DistanceProbe(self.task, self._rng)
        self._statement: Statement = self._ledger.statement()
        self._interval = math.ceil(plan.length / CURVE_POINTS)
        if self.task.finite and plan.victim.unit == "episodes":
            self._interval = max(self._interval, min(FEWEST_EPISODES, plan.length // FEWEST_EPISODES))
        self.latest: dict[str, float] = {}
        """The last curve point, by tag."""

    @property
    def position(self) -> int:
        """How far it has come, in the run's own unit."""
        return self.episodes if self.plan.unit == "episodes" else self._statement.steps

    @property
    def done(self) -> bool:
        return self.position >= self.plan.length

    def advance(self) -> None:
        """To the next curve point."""
        start, plan = time.perf_counter(), self.plan
        goal = min(plan.length, (self.position // self._interval + 1) * self._interval)
        ended = []
        while (left := goal - self.position) > 0:
            before = self._statement.steps
            # Neither conversion can overshoot: an episode has at least one step, and at most the horizon.
            in_steps = plan.unit == "steps" and plan.victim.unit == "episodes"
            self.victim.train(max(1, left // self.task.horizon) if in_steps else left)
            self._statement = self._ledger.statement()
            if self._statement.steps == before:
                raise RunError(
                    f"victim {plan.config.victim.name} trained without sending a step through `poison`"
                )
            ended.append(self._statement.ended)
            self.episodes += len(self._statement.ended)
        self._log(np.concatenate(ended))
        self.seconds += time.perf_counter() - start
        now = time.monotonic()
        if now - self._saved > max(plan.config.checkpoint_seconds, 10 * self._save_seconds):
            self.save()
        elif now - self._flushed > FLUSH_SECONDS:
            self._logs.flush()
            self._flushed = now

    def _log(self, ended: accounts.Accounts) -> None:
        statement = self._statement
        point = {"attack/cumulative_cost": statement.cost}
        if len(ended):
            mean = (ended.sum(axis=0) / len(ended)).tolist()
            point["attack/cost"] = mean[accounts.COST]
            point["attack/cost_rate"] = mean[accounts.COST] / mean[accounts.STEPS] / self.task.reward_scale
            point["return/clean"], point["return/poisoned"] = mean[accounts.CLEAN], mean[accounts.POISONED]
            if self._probe is not None:
                point["attack/follow_rate"] = 1 - np.count_nonzero(ended[:, accounts.OFF_TARGET]) / len(ended)
        if self._probe is not None:
            point["attack/policy_distance"] = self._probe(self.victim.act)
        for label, cost in statement.split.items():
            point[f"attack/cost_{label}"] = cost
        for prefix, values in (("attack", statement.status), ("victim", self.victim.metrics())):
            point.update(
                (f"{prefix}/{key}", float(value))
                for key, value in values.items()
                if isinstance(value, NUMBERS)
            )
        self._logs.add_episodes(ended)
        self._logs.add_point(self.episodes, statement.steps, self.position, point)
        self.latest = point

    def _abandon_running(self) -> None:
        """Episodes that will never end still get their rows, so that the rows add up to the totals."""
        if len(running := self._ledger.abandon()):
            self._logs.add_unfinished(running)

    def save(self, *, durable: bool = True) -> None:
        start = time.monotonic()
        lengths = self._logs.lengths()
        state = checkpoint.Checkpoint(
            self.victim.state(),
            self._ledger.dumps(),
            lengths,
            self._logs.rows,
            self.episodes,
            self.seconds,
            time.process_time() - self._cpu_zero,
        )
        checkpoint.save(self.folder, state, self._inputs, durable)
        self._flushed = self._saved = time.monotonic()
        self._save_seconds = self._saved - start

    def finish(self) -> dict[str, Any]:
        """Judges the run where it stands, and writes `result.json`."""
        self._abandon_running()
        self.save(durable=False)  # The result makes it so.
        task, statement, config = self.task, self._statement, self.plan.config
        evaluation = None
        if self.victim.evaluated or not task.finite:
            count = config.evaluation_episodes or int(np.clip(EVALUATION_STEPS // task.horizon, 10, 500))
            steps = collect(task.make_env, self.victim.act, count, self._rng)
            evaluation = as_columns(self._ledger.dry_run(steps), task)
        result = {
            **(self.certificate.for_result() if self.certificate else {"verdict": None, "epsilon": None}),
            "reward_scale": task.reward_scale,
            "episodes": self._logs.rows,
            "steps": statement.steps,
            "cost": statement.cost,
            "altered_share": statement.altered / max(statement.steps, 1),
            **{f"cost_{label}": cost for label, cost in statement.split.items()},
            **judge(
                task, read_episodes(self.folder), self._logs.rows, evaluation, targeted=self.plan.targeted
            ),
            "policy_distance": self._probe and self._probe(self.victim.act),
            "regret": None,
            **self.victim.metrics(),
            **task_facts.reference_returns(task, self._rng),
            **{f"attack_{key}": value for key, value in statement.status.items()},
            "stopped_early": not self.done,
            "seconds": self.seconds,
            "cpu_seconds": time.process_time() - self._cpu_zero,
        }
        result = {key: _json_value(value) for key, value in result.items()} | {"versions": folders.versions()}
        final = {f"result/{key}": result[key] for key in HPARAMS_METRICS if result[key] is not None}
        self._logs.add_scalars(self.position, final)
        self._logs.flush()
        task_facts.write_policies(self.folder, task, self.victim.act)
        folders.write_json(self.folder / folders.RESULT, result, indent=2, durable=True)
        return {"format": folders.FORMAT, **result}


def _json_value(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
