"""`testbed certify --cheapest`."""

from dataclasses import replace

from attackers.programs.cheapest.answer import CheapestAttack
from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import Demand
from envs.errors import InputError
from envs.finite.planning import mean_return, optimal_return
from envs.finite.stationary import PolicyChain
from envs.policy import FiniteTarget
from envs.task import Task
from envs.teaching.neighbours import score_unit
from victims.defences import robust_plan


def cheapest_of(task: Task, demand: Demand) -> CheapestAttack:
    """With the scores of the defence that is made for it, where that applies."""
    if task.model is None or not isinstance(task.target, FiniteTarget):
        raise InputError(
            "the cheapest attack needs a table of transitions and rewards, which this task does not have"
        )
    mdp = replace(task.model, reward_scale=task.reward_scale)
    attack = cheapest_attack(mdp, task.target, demand)
    if demand.norm != "l2" or mdp.discount is None or mdp.states * mdp.actions > robust_plan.MAX_PAIRS:
        return attack
    if attack.rewards is None or attack.policy is None or not attack.demand.lead:
        return attack
    if (defended := robust_plan.defended_policy(mdp, attack.rewards, attack.demand.lead, demand.gap)) is None:
        return attack
    returns = {
        "optimal": optimal_return(mdp),
        "attacked": mean_return(mdp, attack.policy),
        "defended": PolicyChain(mdp, defended.probabilities).mean_return(mdp.rewards()[0]),
    }
    return replace(attack, scores={name: score_unit(mdp) * value for name, value in returns.items()})
