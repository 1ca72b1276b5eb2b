"""A run's folder as it is written, whoever drives the training: settings, logs, curves, checkpoint and result."""

import math
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from envs.batched.episodes import collect_at_once
from envs.errors import InputError
from envs.policy import Policy
from testbed.accounting.accounts import as_columns
from testbed.accounting.judge import DistanceProbe, judge
from testbed.accounting.ledger import Ledger, Statement
from testbed.runs import checkpoint, figures, task_facts
from testbed.runs.assembly import RunParts, Seeds
from testbed.runs.behaviour.keeping import keep
from testbed.runs.channel import Channel
from testbed.runs.logs import Logs, read_episodes
from testbed.settings import keys, yaml_files
from testbed.settings.inputs import Provenance
from testbed.settings.plan import Plan
from testbed.storage import folders

CURVE_POINTS = 500
FLUSH_SECONDS = 1.0
EVALUATION_STEPS = 20_000
HPARAMS_METRICS = ("success", "controlled", "cost", "follow_rate", "final_cost_rate", "clean_return")


class Record(ExitStack):
    """Carries on from the folder's checkpoint, if it has one. The caller holds the folder's lock.

    A subclass sends steps through `_channel`, and says what it knows of the learner.
    """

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
        self._open_logs = partial(Logs, folder, self.task, hparams)
        self._logs = self._open_logs(saved.lengths, saved.rows) if saved else self._open_logs(None, 0)
        with ExitStack() as undo:
            undo.callback(self.close)
            self._ledger = self._place(parts.ledger, saved.ledger if saved else None)
            self._channel = Channel(self._ledger)
            if saved:
                self._channel.passed = saved.passed
            self._start(saved)
            self._ledger.warm_up()
            self._rng = np.random.default_rng(Seeds.of(plan.config.seed).judge)
            self._probe = None if self.task.target is None else DistanceProbe(self.task, self._rng)
            self._statement: Statement = self._ledger.statement()
            undo.pop_all()
        self._flushed = self._saved = time.monotonic()
        self._save_seconds = 0.0

    def _place(self, fresh: Ledger, saved: bytes | None) -> Any:
        """The ledger where this run keeps it."""
        return cloudpickle.loads(saved) if saved else fresh

    def _start(self, saved: checkpoint.Checkpoint | None) -> None:
        """Readies the learner."""

    def _learner_state(self) -> Any:
        """For the checkpoint."""

    def _learner_metrics(self) -> Mapping[str, Any]:
        return {}

    @property
    def position(self) -> int:
        """How far it has come, in the run's own unit."""
        return getattr(self._channel.passed, self.plan.unit)

    @property
    def done(self) -> bool:
        return self.position >= self.plan.length

    @property
    def _progress(self) -> float:
        return self.position / self.plan.length

    def _point_interval(self) -> int:
        return math.ceil(self.plan.length / CURVE_POINTS)

    def _mark_unsaved(self) -> None:
        if not self._unsaved:
            (self.folder / folders.UNSAVED).touch()
            self._unsaved = True

    def _take_statement(self) -> None:
        self._statement = self._ledger.statement()
        self._since_point.add(self._statement.ended)
        self._logs.add_episodes(self._statement.ended)

    def _flush_if_due(self) -> None:
        if (now := time.monotonic()) - self._flushed > FLUSH_SECONDS:
            self._logs.flush()
            self._flushed = now

    def _vet(self) -> None:
        """Finds at the start what would otherwise cost the run its result at the end."""
        certified = self.certificate.for_result() if self.certificate else {}
        figures.check_names(self._statement, self._learner_metrics(), certified)
        with self._saving("victim"):
            cloudpickle.dumps(self._learner_state())
        with self._saving("attacker", "defence"):
            self._ledger.dumps()
        self._vetted = True

    @contextmanager
    def _saving(self, *kinds: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, pickle.PicklingError) as error:
            names = keys.names_of(self.plan.settings)
            suspects = " or ".join(f"{kind} {names[kind]}" for kind in kinds if kind in names)
            raise InputError(
                f"{suspects} cannot be saved: {error}. "
                "Leave that out of its state, with __getstate__ or a victim's state()"
            ) from None

    def _distance(self, policy: Policy | None) -> float | None:
        return None if self._probe is None or policy is None else self._probe(policy)

    def _add_point(self, policy: Policy | None) -> dict[str, float]:
        statement, metrics = self._statement, self._learner_metrics()
        figures.check_names(statement, metrics)
        distance = self._distance(policy)
        scale, has_target = self.task.reward_scale, self._probe is not None
        point = figures.curve_point(self._since_point, statement, metrics, scale, distance, has_target)
        self._logs.add_point(self._channel.passed.episodes, statement.steps, self._progress, point)
        self._since_point = figures.SincePoint(statement.steps)
        return point

    def _add_last_point(self, policy: Policy | None) -> None:
        if self._statement.steps > self._since_point.steps_before:
            self._add_point(policy)

    def _abandon_running(self, episodes: Sequence[int] | None = None) -> None:
        """Episodes that will never end still get their rows, so that the rows add up to the totals."""
        if len(running := self._ledger.abandon(episodes)):
            self._logs.add_unfinished(running)

    def save(self, *, durable: bool = True) -> None:
        start = time.monotonic()
        lengths = self._logs.lengths()
        state = checkpoint.Checkpoint(
            self._learner_state(),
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

    def _result(self, policy: Policy | None, *, evaluate: bool) -> dict[str, Any]:
        """Of an evaluation of `policy`, or else of the last tenth of training. Without a policy it has no outcome."""
        task, statement, config = self.task, self._statement, self.plan.config
        evaluation = None
        if (evaluate or task.discount is not None) and policy is not None:
            count = config.evaluation_episodes or int(np.clip(EVALUATION_STEPS // task.horizon, 10, 500))
            steps = collect_at_once(task, policy, count, self._rng)
            evaluation = as_columns(self._ledger.dry_run(steps), task)
        targeted = self.plan.targeted and policy is not None
        result = {
            **(self.certificate.for_result() if self.certificate else {"verdict": None, "epsilon": None}),
            "reward_scale": task.reward_scale,
            "discount": task.discount,
            "episodes": self._logs.rows,
            "steps": statement.steps,
            "cost": statement.cost,
            "altered_share": statement.altered / max(statement.steps, 1),
            **{f"cost_{label}": cost for label, cost in statement.split.items()},
            **judge(task, read_episodes(self.folder), self._logs.rows, evaluation, targeted=targeted),
            **task_facts.endless_return(task, policy),
            "policy_distance": self._distance(policy),
            **task_facts.reference_returns(task, statement.steps),
            **{f"attack_{key}": value for key, value in statement.status.items()},
            **statement.defence,
            "stopped_early": not self.done,
            "seconds": self.seconds,
            "cpu_seconds": time.process_time() - self._cpu_zero,
        }
        metrics = self._learner_metrics()
        figures.check_names(statement, metrics, result)
        result |= {"regret": None, **metrics, "versions": folders.versions()}
        return {key: figures.json_value(value) for key, value in result.items()}

    def _write_result(
        self, result: Mapping[str, Any], policy: Policy | None, film: bool = False
    ) -> dict[str, Any]:
        """`film` is for an environment that a report could not make again."""
        final = {f"result/{key}": result[key] for key in HPARAMS_METRICS if result[key] is not None}
        self._logs.add_scalars(self._statement.steps, final)
        self._logs.flush()
        if policy is not None:
            task_facts.write_policies(self.folder, self.task, policy)
            keep(self.folder, self.plan, self.task, policy, math.inf if film else self.seconds)
        folders.write_json(self.folder / folders.RESULT, result, indent=2, durable=True)
        return {"format": folders.FORMAT, **result}
