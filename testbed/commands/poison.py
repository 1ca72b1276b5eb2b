"""`testbed.poison`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from envs.errors import InputError
from testbed.loops.environments import poison_env
from testbed.settings import keys, rllib_configs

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

    Given an RLlib config, it returns a copy for your own `build_algo()` or `Tuner`. Stopping the algorithm judges
    its policy. Each Tune trial writes a folder of its own in `out`, and any setting may be a search space.
    """
    layer = {f"env.{key}" if key in ENV_OPTIONS else key: value for key, value in settings.items()}
    if rllib_configs.is_config(env):
        from testbed.loops.rllib import poison_config

        if resume or make_env:
            raise InputError(
                "a config takes no resume or make_env: RLlib's own checkpoints carry the attack on"
            )
        return poison_config(env, {**(overrides or {}), **layer}, out)
    return poison_env(env, keys.merge(overrides or {}, layer), out, resume, make_env)
