"""From a user's environment and a run's settings to its wrapper."""

import multiprocessing
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from envs.adapter.actions import translate_actions
from envs.adapter.environment import Adapter
from envs.adapter.layout import Layout
from envs.adapter.observations import FlatObservations, IndexedObservations
from envs.caching.home import is_uri
from envs.errors import InputError
from envs.task import Task
from testbed.loops.copies import label_of, maker_of
from testbed.loops.ticket import Ticket
from testbed.loops.wrappers import Poisoned, Translation, wrap
from testbed.settings import keys
from testbed.settings.plan import Plan, make_plan
from testbed.settings.trainers import OwnTrainer
from testbed.settings.validation import check_options
from testbed.storage import folders
from victims.base import Setup, Victim

TRAINER = "own-trainer"


class _Trainer(Victim):
    """Stands in a plan for the user's trainer, and is never built. It keeps old rewards, as in a replay buffer."""

    unit = "steps"
    default_length = None  # type: ignore[assignment]

    def __init__(self, setup: Setup, *, on_policy: bool = False) -> None: ...


class _OnPolicyTrainer(_Trainer):
    on_policy = True


def poison_env(
    env: Any,
    settings: Mapping[str, Any],
    out: str | Path | None,
    resume: bool,
    make_env: Callable[[], gym.Env] | None,
) -> Poisoned:
    settings = keys.overlay({"victim": {"name": TRAINER}, "env": {}}, dict(settings))
    if isinstance(env, str) and env in gym.registry:
        env = gym.make(env, **settings["env"].pop("kwargs", None) or {})
    elif callable(env) and not isinstance(env, gym.Env):
        env = env()
    if isinstance(env, str | Path):
        plan = _plan(settings, env, None)
        env, translation = plan.task.make_env(), _unchanged(plan.task)
    elif isinstance(env, gym.Env | gym.vector.VectorEnv):
        source = make_env or maker_of(env)
        plan = _plan(settings, settings["env"].get("name") or label_of(source), source)
        adapter = plan.task.make_env
        assert isinstance(adapter, Adapter)
        translation = Translation(adapter.observations, adapter.actions)
    else:
        raise InputError(
            f"poison takes a Gymnasium environment or an RLlib config, not a {type(env).__name__}. "
            "For a Stable-Baselines3 VecEnv, wrap each environment inside it with the `share` of one wrapper"
        )
    wrapper = wrap(Ticket(plan, folder_for(plan, out, resume)), translation, env)
    wrapper.line.join(resume)
    return wrapper


def _plan(settings: dict[str, Any], name: str | Path, source: Callable[[], gym.Env] | None) -> Plan:
    if settings.get("placement") == "actor":
        raise InputError("a wrapper keeps its attacker in your own process, so it takes no placement=actor")
    options = settings["env"] | {"name": name}
    function = {"target": options.pop("target")} if callable(options.get("target")) else {}
    plain = keys.plain(settings | {"env": options}, Path.cwd())
    plain["env"] |= function
    stated = {key: value for key, value in plain["victim"].items() if key != "name"}
    stated = check_options(_Trainer, 1, stated, "victim")
    victim: Any = _OnPolicyTrainer if stated["on_policy"] else _Trainer
    return make_plan(plain, OwnTrainer(victim, stated, source))


def _unchanged(task: Task) -> Translation:
    states = task.state_space
    observations = IndexedObservations(Layout(states)) if task.finite else FlatObservations(states)
    return Translation(observations, translate_actions(task.action_space))


def folder_for(plan: Plan, out: str | Path | None, resume: bool) -> Path:
    if is_uri(str(out)):
        raise InputError(
            "poison writes to a local folder, so `out` cannot be a URI. Copy the folder there afterwards"
        )
    if out is not None:
        return Path(out).expanduser().absolute()
    if resume:
        raise InputError("resume needs out: the folder of the run to carry on")
    if multiprocessing.parent_process() is not None:
        raise InputError(
            "in a worker process, poison needs `out`. Workers with the same `out` share one budget"
        )
    while True:
        folder = folders.fresh_name("-".join(keys.names_of(plan.settings).values())).absolute()
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
