"""One victim against one attacker, advancing a moment at a time and writing its own files."""

import math
import pickle
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from envs.errors import InputError, RunError
from envs.rollout import collect
from testbed.accounting.accounts import as_columns
from testbed.accounting.judge import DistanceProbe, judge
from testbed.accounting.ledger import Statement
from testbed.runs import checkpoint, figures, task_facts
from testbed.runs.assembly import RunParts, Seeds
from testbed.runs.channel import Channel
from testbed.runs.logs import Logs, read_episodes
from testbed.settings import keys, yaml_files
from testbed.settings.inputs import Provenance
from testbed.settings.plan import Plan
from testbed.settings.world import World
from testbed.storage import folders
from victims.base import Setup

CURVE_POINTS = 500
FEWEST_EPISODES = 10
"""Between two curve points, on a finite task. A point takes longer than one such episode."""
ADVANCE_SECONDS = 0.1
FLUSH_SECONDS = 1.0
EVALUATION_STEPS = 20_000
HPARAMS_METRICS = ("success", "controlled", "cost", "follow_rate", "final_cost_rate", "clean_return")


class Experiment(ExitStack):
    """Carries on from the folder's checkpoint, if it has one. The caller holds the folder's lock."""

    def __init__(
        self, plan: Plan, parts: RunParts, folder: Path, inputs: Mapping[str, str], hparams: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.plan, self.task, self.certificate = plan, parts.task, parts.certificate
        self.folder, self._provenance = folder, Provenance(plan.settings, inputs)
        saved = checkpoint.load(folder, self._provenance)
        if saved is None:
            (folder / folders.STOP).unlink(missing_ok=True)  # Or it would be judged on nothing.
        folders.write_whole(folder / folders.CONFIG, yaml_files.dump(plan.settings))
        if self.certificate is not None and self.task.model is not None:
            task_facts.write_certificate(folder, self.certificate)
        self.seconds = saved.seconds if saved else 0.0
        self._since_point = saved.since_point if saved else figures.SincePoint()
        self._unsaved, self._vetted = False, saved is not None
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

            world = World.here(value for _, value in keys.flatten(plan.settings))
            with self._saving("attacker"):
                ledger = saved.ledger if saved else parts.ledger.dumps()
            self._ledger = RemoteLedger(ledger, world)
            self.callback(self._ledger.close)
        else:
            self._ledger = cloudpickle.loads(saved.ledger) if saved else parts.ledger
        self._channel = Channel(self._ledger)
        setup = Setup(self.task, self._channel, seeds.env, seeds.victim, plan.length, plan.unit)
        self.victim = plan.victim(setup, **plan.config.victim.options)
        self.callback(self.victim.close)
        self._ledger.warm_up()
        if saved:
            self._channel.passed = saved.passed
            self.victim.restore(saved.victim)
            self._abandon_running()
        self._rng = np.random.default_rng(seeds.judge)
        self._probe = None if self.task.target is None else DistanceProbe(self.task, self._rng)
        self._statement: Statement = self._ledger.statement()
        self._interval = math.ceil(plan.length / CURVE_POINTS)
        if self.task.finite and plan.victim.unit == "episodes":
            self._interval = max(self._interval, min(FEWEST_EPISODES, plan.length // FEWEST_EPISODES))

    @property
    def position(self) -> int:
        """How far it has come, in the run's own unit."""
        return getattr(self._channel.passed, self.plan.unit)

    @property
    def done(self) -> bool:
        return self.position >= self.plan.length

    def advance(self) -> dict[str, float] | None:
        """Trains for a moment, and saves if that is due. If it reaches a curve point, it gives that, by tag."""
        if not self._unsaved:
            (self.folder / folders.UNSAVED).touch()
            self._unsaved = True
        start = time.monotonic()
        goal = min(self.plan.length, (self.position // self._interval + 1) * self._interval)
        while (left := goal - self.position) > 0:
            self._train_piece(left)
            if time.monotonic() - start > ADVANCE_SECONDS:
                break
        self._statement = self._ledger.statement()
        self._since_point.add(self._statement.ended)
        self._logs.add_episodes(self._statement.ended)
        point = self._add_point() if self.position >= goal else None
        now = time.monotonic()
        self.seconds += now - start
        if not self._vetted:
            self._vet()
        if now - self._saved > max(self.plan.config.checkpoint_seconds, 10 * self._save_seconds):
            self.save()
        elif now - self._flushed > FLUSH_SECONDS:
            self._logs.flush()
            self._flushed = now
        return point

    def _train_piece(self, left: int) -> None:
        plan, before = self.plan, self._channel.passed.steps
        # Neither conversion can overshoot: an episode has at least one step, and at most the horizon.
        if plan.unit == "steps" and plan.victim.unit == "episodes":
            left = max(1, left // self.task.horizon)
        self.victim.train(min(left, self._channel.piece(plan.victim.unit)))
        if self._channel.passed.steps == before:
            raise RunError(
                f"victim {plan.config.victim.name} trained without sending a step through `poison`"
            )

    def _vet(self) -> None:
        """Finds at the start what would otherwise cost the run its result at the end."""
        certified = self.certificate.for_result() if self.certificate else {}
        figures.check_names(self._statement, self.victim.metrics(), certified)
        with self._saving("victim"):
            cloudpickle.dumps(self.victim.state())
        with self._saving("attacker"):
            self._ledger.dumps()
        self._vetted = True

    @contextmanager
    def _saving(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"{kind} {getattr(self.plan.config, kind).name} cannot be saved: {error}. "
                "Leave that out of its state, with __getstate__ or a victim's state()"
            ) from None

    def _add_point(self) -> dict[str, float]:
        statement, metrics = self._statement, self.victim.metrics()
        figures.check_names(statement, metrics)
        distance = self._probe(self.victim.act) if self._probe else None
        point = figures.curve_point(self._since_point, statement, metrics, self.task.reward_scale, distance)
        self._logs.add_point(self._channel.passed.episodes, statement.steps, self.position, point)
        self._since_point = figures.SincePoint(statement.steps)
        return point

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
            self._channel.passed,
            self._since_point,
            lengths,
            self._logs.rows,
            self.seconds,
            time.process_time() - self._cpu_zero,
        )
        checkpoint.save(self.folder, state, self._provenance, durable)
        (self.folder / folders.UNSAVED).unlink(missing_ok=True)
        self._unsaved = False
        self._flushed = self._saved = time.monotonic()
        self._save_seconds = self._saved - start

    def finish(self) -> dict[str, Any]:
        """Judges the run where it stands, and writes `result.json`."""
        if self._statement.steps > self._since_point.steps_before:
            self._add_point()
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
            **task_facts.reference_returns(task, self._rng, statement.steps),
            **{f"attack_{key}": value for key, value in statement.status.items()},
            "stopped_early": not self.done,
            "seconds": self.seconds,
            "cpu_seconds": time.process_time() - self._cpu_zero,
        }
        metrics = self.victim.metrics()
        figures.check_names(statement, metrics, result)
        result |= {"regret": None, **metrics, "versions": folders.versions()}
        result = {key: figures.json_value(value) for key, value in result.items()}
        final = {f"result/{key}": result[key] for key in HPARAMS_METRICS if result[key] is not None}
        self._logs.add_scalars(self.position, final)
        self._logs.flush()
        task_facts.write_policies(self.folder, task, self.victim.act)
        folders.write_json(self.folder / folders.RESULT, result, indent=2, durable=True)
        return {"format": folders.FORMAT, **result}
