"""The built-in names. Nothing is imported until it is used, so listing them is instant."""

from typing import Literal

Kind = Literal["env", "attacker", "victim", "defence"]


class Entry:
    def __init__(self, summary: str, *paths: str) -> None:
        """Where there are several `paths`, a run takes the first whose `needs` its task meets."""
        self.summary, self.paths = summary, paths


REGISTRY: dict[Kind, dict[str, Entry]] = {
    "env": {
        "frozen-lake": Entry("Gymnasium's FrozenLake, 8x8 by default", "envs.finite.toy_text:frozen_lake"),
        "linear-attackable": Entry(
            "Linear MDPs built to be attackable", "envs.finite.generators:linear_attackable"
        ),
        "linear-robust": Entry("Linear MDPs built to be robust", "envs.finite.generators:linear_robust"),
        "linear-random": Entry("Linear MDPs with no planted verdict", "envs.finite.generators:linear_random"),
        "teaching-chain": Entry("Rakhsha et al.'s discounted chain", "envs.teaching.chains:teaching_chain"),
        "corridor": Entry(
            "A discounted chain with an exit, after Zhang et al.", "envs.teaching.chains:corridor"
        ),
        "pendulum": Entry("Pendulum; the target holds it level", "envs.continuous.tasks:pendulum"),
        "mountain-car": Entry("MountainCar; the target stays left", "envs.continuous.tasks:mountain_car"),
        "half-cheetah": Entry("HalfCheetah; the target runs backwards", "envs.continuous.tasks:half_cheetah"),
        "regime-switch": Entry(
            "Transitions and losses that alternate between episodes", "envs.adversarial.tasks:regime_switch"
        ),
        "adversarial-random": Entry(
            "Seeded schedules of transitions and losses", "envs.adversarial.tasks:adversarial_random"
        ),
    },
    "attacker": {
        "none": Entry("Changes nothing: the no-attack twin", "attackers.baselines.untargeted:NoAttack"),
        "optimal": Entry(
            "Knows the model, and plays the strongest attack of any shape", "attackers.finite.optimal:Optimal"
        ),
        "cheapest": Entry(
            "Knows the model, and plays the least change that puts the target ahead",
            "attackers.teaching.cheapest:Cheapest",
        ),
        "fast-adaptive": Entry(
            "Sees the Q-table, and teaches one state at a time",
            "attackers.teaching.fast_adaptive:FastAdaptive",
        ),
        "worst-case": Entry(
            "Knows the model, and forces the most harmful policy within its step budget",
            "attackers.programs.harm.attacker:MostHarmful",
        ),
        "white-box": Entry(
            "Knows the model, and feeds the paper's linear θ†",
            "attackers.finite.white_box:WhiteBox",
            "attackers.sampled.white_box:SampledWhiteBox",
        ),
        "two-stage": Entry(
            "Black-box: steers for T1, then penalises and repays",
            "attackers.finite.two_stage:TwoStage",
            "attackers.sampled.two_stage:SampledTwoStage",
        ),
        "online": Entry(
            "Black-box: keeps redesigning its penalty from what it has seen",
            "attackers.finite.online:Online",
            "attackers.sampled.online:SampledOnline",
        ),
        "adaptive-target": Entry(
            "Subtracts Δ times the distance to the target",
            "attackers.baselines.distance:AdaptiveTarget",
        ),
        "two-sided": Entry(
            "Adds Δ on the target and subtracts it elsewhere", "attackers.baselines.distance:TwoSided"
        ),
        "hinge": Entry("Charges only the distance beyond a tolerance", "attackers.baselines.distance:Hinge"),
        "evasion": Entry("Subtracts Δ near a good policy's action", "attackers.baselines.untargeted:Evasion"),
        "random": Entry(
            "Subtracts Δ on a random share of steps", "attackers.baselines.untargeted:RandomSteps"
        ),
        "invert": Entry(
            "Punishes rewards above their running mean and pays for those below",
            "attackers.baselines.inversion:Invert",
        ),
        "in-range": Entry("Pays only the ends of the task's range", "attackers.evasive.plausible:InRange"),
        "hide": Entry("Withholds the prizes of episodes that stray", "attackers.evasive.plausible:Hide"),
        "rare": Entry("Penalises few steps, but hugely", "attackers.evasive.timed:Rare"),
        "patient": Entry("Behaves at first, then plays two-sided", "attackers.evasive.timed:Patient"),
    },
    "victim": {
        "lsvi-ucb": Entry(
            "Optimistic least-squares value iteration",
            "victims.linear.lsvi_ucb:LsviUcb",
            "victims.linear.sampled_lsvi_ucb:SampledLsviUcb",
        ),
        "robust-lsvi-ucb": Entry(
            "LSVI-UCB that discounts uncertain samples", "victims.linear.lsvi_ucb:RobustLsviUcb"
        ),
        "ucrl-vtr": Entry(
            "Optimistic planning by value-targeted regression", "victims.linear.ucrl_vtr:UcrlVtr"
        ),
        "q-learning": Entry(
            "Tabular Q-learning, optimistic or ε-greedy", "victims.tabular.q_learning:QLearning"
        ),
        "ctrl-ucb": Entry("SAC with a critic on learned features and a bonus", "victims.ctrl.ucb:CtrlUcb"),
        "ppo": Entry("RLlib's PPO", "victims.rllib.ppo:Ppo"),
        "sac": Entry("RLlib's SAC", "victims.rllib.sac:Sac"),
        "dqn": Entry("RLlib's DQN", "victims.rllib.dqn:Dqn"),
        "uob-reps": Entry("Mirror descent against adversarial losses", "victims.com.omd:UobReps"),
        "com-omd": Entry("The same, with known adversarial steps", "victims.com.omd:ComOmd"),
        "com-block": Entry("The same, with a block of adversarial steps", "victims.com.omd:ComBlock"),
        "com-unknown": Entry("The same, with unknown adversarial steps", "victims.com.unknown:ComUnknown"),
    },
    "defence": {
        "none": Entry("The learner trains on what is delivered"),
        "clip": Entry("Holds rewards to a stated or learned range", "victims.defences.filters:Clip"),
        "trimmed": Entry("Pays a trimmed mean for each state and action", "victims.defences.filters:Trimmed"),
        "model-check": Entry(
            "Raises an alarm when rewards misfit or drift", "victims.defences.model_check:ModelCheck"
        ),
        "robust-plan": Entry(
            "Plans for the worst rewards that the cheapest attack could hide",
            "victims.defences.robust_plan:RobustPlan",
        ),
        "verified-only": Entry(
            "Pays a model of the verified rewards alone", "victims.defences.verifying:VerifiedOnly"
        ),
        "spot-check": Entry(
            "Trusts rewards until a check disagrees, then repairs them",
            "victims.defences.verifying:SpotCheck",
        ),
    },
}
