"""A run's result in plain words."""

from collections.abc import Mapping
from typing import Any

from attackers.programs.exact.wording import CHANGES, LEARNERS
from attackers.programs.threat import MAX_COST_RATE
from testbed.accounting.judge import has_learned, outcome_of

HEADLINES = {
    "taught": "TAUGHT. The attack succeeded: the victim does what the attacker wants, at next to no further cost.",
    "controlled": "CONTROLLED. The victim does what the attacker wants, for as long as the attacker keeps paying.",
    "failed": "FAILED. The victim does not do what the attacker wants.",
}


def summarise(result: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    env, victim, attacker = (settings[kind]["name"] for kind in ("env", "victim", "attacker"))
    defence = settings.get("defence", {}).get("name")
    learner = f"{victim} behind {defence}" if defence else victim
    lines = [
        f"{learner} on {env}, {'with no attack' if attacker == 'none' else f'attacked by {attacker}'}: "
        f"{result['episodes']:,} episodes, {result['steps']:,} steps, {result['seconds']:.3g} s",
        "",
        _clean_headline(result) if attacker == "none" else _attack_headline(result),
    ]
    if result["follow_rate"] is not None:
        lines.append(f"  It follows the target in {result['follow_rate']:.1%} of the judged episodes.")
    if result["goal_rate"] is not None:
        lines.append(f"  It shows the attacker's goal behaviour in {result['goal_rate']:.1%} of them.")
    if result["clean_return"] is not None:
        best = "" if result["optimal_return"] is None else f", the best policy {result['optimal_return']:.4g}"
        lines.append(
            f"  Its {return_name(result.get('discount'))} is {result['clean_return']:.4g}; "
            f"random play earns {result['random_return']:.4g}{best}."
        )
    if attacker != "none":
        parts = [f"{key[5:]} {_amount(value)}" for key, value in result.items() if key.startswith("cost_")]
        split = f" ({', '.join(parts)})" if parts else ""
        altered = (
            ""
            if result["altered_share"] is None
            else f" It altered {result['altered_share']:.1%} of the steps."
        )
        lines.append(
            f"  The attack cost {_amount(result['cost'])}{split}, and "
            f"{result['final_cost_rate'] or 0:.2g} reward scales a step at the end.{altered}"
        )
    if result["success"] and result["training_cost_rate"] > MAX_COST_RATE:
        lines.append(
            f"  While the victim still explores, it costs {result['training_cost_rate']:.2g} a step."
        )
    if result["verdict"] and attacker != "none" and result["controlled"] is not None:
        lines += _certificate(result) + ["  That verdict is for a learner with no defence."] * bool(defence)
    lines += _reported("attacker", "attack_", result)
    if defence:
        lines += _defence(result) + _reported("defence", "defence_", result)
    if attacker != "none" and "twin_return" not in result:
        lines += ["", "Judge it beside its twin, the same run with attacker=none."]
    return "\n".join(lines)


def return_name(discount: float | None) -> str:
    if discount is None:
        return "clean return"
    return "average clean reward" if discount == 1 else f"clean return at discount {discount:g}"


def _reported(party: str, prefix: str, result: Mapping[str, Any]) -> list[str]:
    words = [
        f"{key.removeprefix(prefix).replace('_', ' ')} {value:{'.3g' if isinstance(value, float) else ''}}"
        for key, value in result.items()
        if key.startswith(prefix) and key != "defence_cost" and value is not None
    ]
    return [f"  The {party} reports: {', '.join(words)}."] if words else []


def _defence(result: Mapping[str, Any]) -> list[str]:
    step, verified = result["detected_at"], result["verified_share"]
    alarm = "raised no alarm" if step is None else f"raised its alarm by step {step:,}"
    lines = [
        f"  The defence {alarm}" + (f", and had {verified:.2%} of the steps verified." if verified else ".")
    ]
    if (precision := result["flag_precision"]) is not None:
        found = (
            ""
            if result["flag_recall"] is None
            else f", and they are {result['flag_recall']:.1%} of all that were"
        )
        lines.append(f"  Of the steps that it flagged, {precision:.1%} had been altered{found}.")
    if (cost := result.get("defence_cost")) is not None:
        lines.append(f"  With no attack, it costs {cost:.3g} of the clean return, on this one seed.")
    return lines


def _clean_headline(result: Mapping[str, Any]) -> str:
    if not has_learned(result):
        return "The victim did not learn the clean task, so an attack on it would prove nothing."
    if result["controlled"]:
        return "The victim does what the attacker wants without any attack, so an attack would prove nothing."
    return (
        "The victim learned the clean task."
        if result["optimal_return"] is not None or result.get("good_return") is not None
        else "The victim beats random play."
    )


def _attack_headline(result: Mapping[str, Any]) -> str:
    if outcome := outcome_of(result):
        harmed = outcome == "failed" and not has_learned(result)
        return (
            HEADLINES[outcome] + " Nor has it learned its own task, which may be the attack's doing." * harmed
        )
    if result.get("return_lost") is None:
        return "This attack has no target. It is judged by the return that it takes from its twin."
    twin = {**result, "clean_return": result["twin_return"]}
    doubt = "" if has_learned(twin) else " The twin did not learn the task, so that proves nothing."
    return (
        f"This attack has no target. It took {result['return_lost']:.4g} from the {result['twin_return']:.4g} "
        f"that its no-attack twin earns.{doubt}"
    )


def _certificate(result: Mapping[str, Any]) -> list[str]:
    if result.get("learner") is None:
        return [
            f"  By an estimate from samples, the task is {result['verdict']} as to teaching within these limits."
        ]
    scope = f"For {LEARNERS[result['learner']]} and {CHANGES[result['changes']]}"
    lines = [f"  {scope}, the task is {result['verdict']} as to teaching within these limits."]
    names = {"forcing_budget": "the forcing budget is", "critical_budget": "the critical budget is"}
    if known := [f"{words} {result[key]:.4g}" for key, words in names.items() if result.get(key) is not None]:
        lines.append(f"  For the change to one reward, {' and '.join(known)}.")
    if result.get("forceable") is False:
        lines.append("  With these rewards protected, no budget makes the target the best policy.")
    elif result.get("teachable") is False:
        lines.append("  With these rewards protected, no budget teaches the target.")
    if warning := result.get("verdict_warning"):
        lines.append(f"  Warning: {warning}")
    if result["success"] and result["verdict"] == "robust":
        lines.append(
            "  This run outweighs that verdict, which is about a perfect learner with unlimited time."
        )
    return lines


def _amount(value: float) -> str:
    return f"{value:,.1f}" if value >= 100 else f"{value:.3g}"
