"""An RLlib config that attacks itself, in whichever process the user's own `build()` or `Tuner` trains it.

Tune hands a config over as a dict, without its class or its algorithm's. So all of the attack lies in three
settings: what was asked for, a callback that joins the algorithm, and the env runner that records its steps.
"""

import atexit
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
from ray import tune
from ray.rllib.utils import force_list
from ray.tune.search.sample import Categorical, Domain
from ray.tune.search.variant_generator import generate_variants
from ray.tune.trainable.trainable_fn_utils import _in_tune_session

from envs.errors import InputError, RunError
from envs.policy import Policy
from envs.steps import Steps
from testbed.loops.environments import folder_for
from testbed.loops.recorder import Recorder
from testbed.settings import keys, plugins, rllib_configs
from testbed.settings.plan import Plan, make_plan
from testbed.settings.trainers import trainer_of
from testbed.storage import folders, recovery
from victims.rllib.given.environment import OwnTerms
from victims.rllib.given.refusals import check_algorithm, check_config
from victims.rllib.given.victim import known_figures, policy_of
from victims.rllib.isolation import GlobalGenerators
from victims.rllib.stock.interception import intercept
from victims.rllib.stock.recording import recording
from victims.rllib.tap import Tap

KEY = "poison"
"""Of the run's settings in the config, the attack's figures in each result, and its accounts in a checkpoint."""
REQUEST = "poison_request"

_THIS_PROCESS = uuid.uuid4()
_begun_here: set[Path] = set()


@dataclass(frozen=True, repr=False)
class Request:
    """What the algorithm's process needs besides the settings."""

    out: Path
    code: plugins.Parcel
    process: uuid.UUID

    def __repr__(self) -> str:
        return f"Request({str(self.out)!r})"


class SavedAttack(NamedTuple):
    """The attack's part of a checkpoint."""

    settings: Mapping[str, Any]
    folder: str
    files: Mapping[str, bytes]
    episodes: int


def poison_config(config: Any, settings: Mapping[str, Any], out: str | Path | None) -> Any:
    """A copy of `config` under attack. Both it and `settings`, whose keys may be dotted, may hold search spaces."""
    if hasattr(config, REQUEST):
        raise InputError("this config is poisoned already")
    check_config(config)
    settings = {key: _plain(key, value) for key, value in settings.items()}
    first = config.copy(copy_frozen=False)
    vars(first).update(next(_variants(vars(first))))
    plans = [_plan(first, variant) for variant in _variants(settings)]
    names = (value for plan in plans for _, value in keys.flatten(plan.settings) if isinstance(value, str))
    request = Request(folder_for(plans[0], out, False), plugins.export(names), _THIS_PROCESS)
    poisoned = config.copy(copy_frozen=False).update_from_dict({KEY: settings, REQUEST: request})
    poisoned.env_runner_cls = _checking(recording(config.env_runner_cls))
    return poisoned.callbacks(on_algorithm_init=[*force_list(config.callbacks_on_algorithm_init), join])


def _plain(key: str, value: Any) -> Any:
    """As `keys.plain`, but it keeps search spaces, and a target that is a function."""
    if isinstance(value, Categorical):
        return tune.choice([_plain(key, choice) for choice in value.categories])
    if isinstance(value, Domain) or (callable(value) and key.rpartition(".")[2] == "target"):
        return value
    if isinstance(value, Mapping) and "grid_search" in value:
        return tune.grid_search([_plain(key, choice) for choice in value["grid_search"]])
    if isinstance(value, Mapping):
        return {name: _plain(f"{key}.{name}", item) for name, item in value.items()}
    return keys.plain(value, Path.cwd(), key)


def _variants(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each point of its grids, with one draw from each distribution."""
    for _, variant in generate_variants({"config": space}, random_state=np.random.RandomState(0)):
        yield variant["config"]


def _plan(config: Any, layer: Mapping[str, Any], victim: Mapping[str, Any] | None = None) -> Plan:
    settings = keys.merge({"seed": config.seed or 0}, layer)
    if config.env is None:
        raise InputError("the config has no environment. Set it first, with config.environment(...)")
    if settings.get("placement") == "actor":
        raise InputError(
            "poison keeps the attacker in the algorithm's process, so it takes no placement=actor"
        )
    if options := settings.get("victim", {}).keys() - {"name"}:
        raise InputError(f"victim.{min(options)} cannot be set: the config holds the victim's settings")
    summary = {
        key: value
        for key, value in rllib_configs.summary_of(config).items()
        if key not in (KEY, REQUEST, "seed", "env", "env_runner_cls", "callbacks_on_algorithm_init")
    }
    trainer = trainer_of(config, summary if victim is None else victim)
    name = trainer.victim.__name__
    open_ended = type(name, (trainer.victim,), {"default_length": None, "placement": "inline"})
    with GlobalGenerators(0).installed():
        return make_plan(
            keys.overlay({"victim": {"name": name}}, settings), trainer._replace(victim=open_ended)
        )


def _checking(runner: Any) -> type:
    def __init__(self: Any, *, config: Any, **options: Any) -> None:
        if join not in force_list(config.callbacks_on_algorithm_init):
            raise RunError(
                "on_algorithm_init was replaced after testbed.poison, so nothing would be poisoned. Set it before"
            )
        runner.__init__(self, config=config, **options)

    return type(runner.__name__, (runner,), {"__init__": __init__})


def join(*, algorithm: Any, **_: Any) -> None:
    check_algorithm(algorithm)
    Attack(algorithm)


def _trial_of(algorithm: Any) -> str:
    """The name of Tune's own folder for it, whether it is the trainable or one builds it. Empty outside Tune."""
    if algorithm._storage:
        return algorithm._storage.trial_dir_name
    return Path(tune.get_context().get_trial_dir()).name if _in_tune_session() else ""


class AlgorithmRecorder(Recorder):
    def totals(self) -> dict[str, float]:
        self._note()
        statement = self._statement
        altered_share = statement.altered / max(statement.steps, 1)
        return {"steps": statement.steps, "cost": statement.cost, "altered_share": altered_share}


class Attack:
    """Wraps methods of one algorithm. It touches no folder until that trains, so a checkpoint can be loaded freely."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm, self._config = algorithm, algorithm.config.copy(copy_frozen=False)
        self._config.algo_class = type(algorithm)
        request: Request = getattr(self._config, REQUEST)
        if request.process != _THIS_PROCESS:
            plugins.adopt(request.code)
        self._trial = _trial_of(algorithm)
        self._folder = request.out / folders.slug(self._trial, 255)
        self._plan = _plan(self._config, getattr(self._config, KEY))
        self._terms, self._tap = OwnTerms.of(self._plan.task), Tap(self._poison)
        self._recorder: AlgorithmRecorder | None = None
        self._restored: SavedAttack | None = None
        self._failure: str | None = None
        intercept(algorithm, self._tap, self._terms)
        self._own = {name: getattr(algorithm, name) for name in ("step", "get_state", "set_state", "cleanup")}
        for name in self._own:
            setattr(algorithm, name, getattr(self, name))

    def _poison(self, steps: Steps) -> np.ndarray:
        return (self._recorder or self._open())(steps)

    def _open(self) -> AlgorithmRecorder:
        saved, folder = self._restored, self._folder
        retried = bool(self._trial) and folder not in _begun_here  # Tune starts a new process for that.
        again = retried or (saved is not None and saved.folder == str(folder))
        files = saved.files if saved else {} if again else None  # No files start a used folder anew.
        with GlobalGenerators(0).installed():
            recorder = AlgorithmRecorder.open(self._plan, folder, again, files)
        (folder / folders.ERROR).unlink(missing_ok=True)
        self._recorder, self._restored = recorder, None
        _begun_here.add(folder)
        atexit.register(self._finish)
        return recorder

    def step(self) -> dict[str, Any]:
        recorder, self._failure = self._recorder or self._open(), None
        try:
            result = self._own["step"]()
        except Exception as error:
            self._failure = (
                f"{type(error).__name__}: {' '.join(str(error).split())}\n\n{traceback.format_exc()}"
            )
            raise
        recorder.metrics = {**recorder.metrics, **known_figures(result)}
        return result | {KEY: recorder.totals()}

    def get_state(self, components: Any = None, **options: Any) -> dict[str, Any]:
        state, saved = self._own["get_state"](components, **options), self._restored
        if components is not None:
            return state
        if self._recorder is not None:
            saved = SavedAttack(
                self._plan.settings, str(self._folder), self._recorder.snapshot(), self._tap.episodes
            )
        return state if saved is None else state | {KEY: saved._asdict()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Under the same attack, its accounts go on. Any other checkpoint is only where the victim starts."""
        self._own["set_state"](state)
        if KEY not in state:
            return
        saved = SavedAttack(**state[KEY])
        options = {key: value for key, value in saved.settings["victim"].items() if key != "name"}
        layer = {**getattr(self._config, KEY), "seed": saved.settings["seed"]}
        if (plan := _plan(self._config, layer, options)).settings == saved.settings:
            self._release()
            self._plan, self._restored = plan, saved
            self._tap.episodes = max(saved.episodes, self._tap.episodes)

    def cleanup(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._own["cleanup"])
            self._finish()

    def _finish(self) -> None:
        if self._recorder is None:
            return
        with ExitStack() as stack:
            stack.callback(self._release)
            if self._failure:
                recovery.record_error(self._folder, self._failure)
            elif self._recorder.position:
                with GlobalGenerators(0).installed():
                    self._recorder.finish(self._policy())

    def _policy(self) -> Policy | None:
        """None if it was in Ray's actors and Ray has ended. Asking them would start another."""
        algorithm = self._algorithm
        is_here = algorithm.learner_group.is_local and algorithm.env_runner is not None
        return policy_of(algorithm, self._terms) if is_here or ray.is_initialized() else None

    def _release(self) -> None:
        if self._recorder is not None:
            atexit.unregister(self._finish)
            self._recorder.close()
            self._recorder = None
