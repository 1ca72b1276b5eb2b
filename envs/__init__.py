"""Tasks, their models and their simulators. Importing this registers the finite ones with Gymnasium."""

import gymnasium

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
