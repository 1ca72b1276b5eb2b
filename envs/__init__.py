"""Tasks, their models and their simulators. Importing this registers the finite ones with Gymnasium."""

import gymnasium

for _name, _factory in {
    "LinearAttackable": "envs.generators:linear_attackable",
    "LinearRobust": "envs.generators:linear_robust",
    "LinearRandom": "envs.generators:linear_random",
    "FrozenLake": "envs.toy_text:frozen_lake",
    "RegimeSwitch": "envs.adversarial.tasks:regime_switch",
    "AdversarialRandom": "envs.adversarial.tasks:adversarial_random",
    "Instance": "envs.instances:load",
}.items():
    gymnasium.register(f"testbed/{_name}-v0", "envs.finite:make_registered", kwargs={"factory": _factory})
