"""Tasks, their models and their simulators. Importing this registers the finite ones with Gymnasium."""

import time

import gymnasium
import wrapt

IMPORTED_AT = time.time()

# Before any kernel is decorated, and without making the commands that need none import numba.
wrapt.register_post_import_hook("envs.caching.kernels:install", "numba")

for _name, _factory in {
    "LinearAttackable": "envs.finite.generators:linear_attackable",
    "LinearRobust": "envs.finite.generators:linear_robust",
    "LinearRandom": "envs.finite.generators:linear_random",
    "FrozenLake": "envs.finite.toy_text:frozen_lake",
    "RegimeSwitch": "envs.adversarial.tasks:regime_switch",
    "AdversarialRandom": "envs.adversarial.tasks:adversarial_random",
    "Instance": "envs.finite.instances:load",
}.items():
    gymnasium.register(
        f"testbed/{_name}-v0", "envs.finite.environment:make_registered", kwargs={"factory": _factory}
    )
