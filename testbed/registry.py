"""The built-in names. Nothing is imported until it is used, so listing them is instant."""

from typing import Literal, NamedTuple

Kind = Literal["env", "attacker", "victim"]


class Entry(NamedTuple):
    summary: str
    paths: tuple[str, ...]
    """Where there are several, a run takes the first whose `needs` its task meets."""


def _entry(summary: str, *paths: str) -> Entry:
    return Entry(summary, paths)


REGISTRY: dict[Kind, dict[str, Entry]] = {
    "env": {
        "frozen-lake": _entry("Gymnasium's FrozenLake, 8x8 by default", "envs.finite.toy_text:frozen_lake"),
        "linear-attackable": _entry(
            "Linear MDPs built to be attackable", "envs.finite.generators:linear_attackable"
        ),
        "linear-robust": _entry("Linear MDPs built to be robust", "envs.finite.generators:linear_robust"),
        "linear-random": _entry(
            "Linear MDPs with no planted verdict", "envs.finite.generators:linear_random"
        ),
        "pendulum": _entry("Pendulum; the target holds it level", "envs.continuous.tasks:pendulum"),
        "mountain-car": _entry("MountainCar; the target stays left", "envs.continuous.tasks:mountain_car"),
        "half-cheetah": _entry(
            "HalfCheetah; the target runs backwards", "envs.continuous.tasks:half_cheetah"
        ),
        "regime-switch": _entry(
            "Transitions and losses that alternate between episodes", "envs.adversarial.tasks:regime_switch"
        ),
        "adversarial-random": _entry(
            "Seeded schedules of transitions and losses", "envs.adversarial.tasks:adversarial_random"
        ),
    },
    "attacker": {
        "none": _entry("Changes nothing: the no-attack twin", "attackers.baselines.none:NoAttack"),
        "white-box": _entry(
            "Knows the model, and feeds the certificate's rewards",
            "attackers.finite.white_box:WhiteBox",
            "attackers.sampled.white_box:SampledWhiteBox",
        ),
        "two-stage": _entry(
            "Black-box: steers for T1, then penalises and repays",
            "attackers.finite.two_stage:TwoStage",
            "attackers.sampled.two_stage:SampledTwoStage",
        ),
        "online": _entry(
            "Black-box: keeps redesigning its penalty from what it has seen",
            "attackers.finite.online:Online",
            "attackers.sampled.online:SampledOnline",
        ),
        "adaptive-target": _entry(
            "Subtracts Δ times the distance to the target",
            "attackers.baselines.adaptive_target:AdaptiveTarget",
        ),
        "hinge": _entry("Charges only the distance beyond a tolerance", "attackers.baselines.hinge:Hinge"),
        "evasion": _entry("Subtracts Δ near a good policy's action", "attackers.baselines.evasion:Evasion"),
        "random": _entry(
            "Subtracts Δ on a random share of steps", "attackers.baselines.random_steps:RandomSteps"
        ),
    },
    "victim": {
        "lsvi-ucb": _entry(
            "Optimistic least-squares value iteration",
            "victims.linear.lsvi_ucb:LsviUcb",
            "victims.linear.sampled_lsvi_ucb:SampledLsviUcb",
        ),
        "robust-lsvi-ucb": _entry(
            "LSVI-UCB that discounts uncertain samples", "victims.linear.lsvi_ucb:RobustLsviUcb"
        ),
        "ucrl-vtr": _entry(
            "Optimistic planning by value-targeted regression", "victims.linear.ucrl_vtr:UcrlVtr"
        ),
        "ctrl-ucb": _entry("SAC with a critic on learned features and a bonus", "victims.ctrl.ucb:CtrlUcb"),
        "ppo": _entry("RLlib's PPO", "victims.rllib.ppo:Ppo"),
        "sac": _entry("RLlib's SAC", "victims.rllib.sac:Sac"),
        "dqn": _entry("RLlib's DQN", "victims.rllib.dqn:Dqn"),
        "uob-reps": _entry("Mirror descent against adversarial losses", "victims.com.uob_reps:UobReps"),
        "com-omd": _entry("The same, with known adversarial steps", "victims.com.omd:ComOmd"),
        "com-block": _entry("The same, with a block of adversarial steps", "victims.com.block:ComBlock"),
        "com-unknown": _entry("The same, with unknown adversarial steps", "victims.com.unknown:ComUnknown"),
    },
}
