"""`testbed.poison`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from testbed.loops.environments import poison_env
from testbed.settings import keys

ENV_OPTIONS = ("target", "horizon", "tolerance", "reward_scale")
"""Keywords that stand for `env.target` and so on."""


def poison(
    env: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    make_env: Callable[[], gym.Env] | None = None,
    **settings: Any,
) -> Any:
    """Puts an attacker in front of your own trainer.

    `env` is a Gymnasium environment, single or vector, a function that makes one, or a name that the `env` key
    takes. The wrapper that comes back gives poisoned rewards, has the clean ones in `info["clean_reward"]`, and
    writes the run folder `out`. Its `judge(policy)` adds the outcome, and its `share` wraps further environments.

    The settings are those of `run`, and `target`, `horizon`, `tolerance` and `reward_scale` stand for the
    environment's options. `victim` is only a name for your trainer. With `resume`, the accounts in `out` carry on.
    `make_env` makes a new single environment, where `env` cannot be copied.
    """
    layer = {f"env.{key}" if key in ENV_OPTIONS else key: value for key, value in settings.items()}
    return poison_env(env, keys.merge(overrides or {}, layer), out, resume, make_env)
