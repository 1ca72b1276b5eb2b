"""A run's result in plain words."""

from collections.abc import Mapping
from typing import Any

from testbed.accounting.judge import MAX_COST_RATE, has_learned


def summarise(result: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    env, victim, attacker = (settings[kind]["name"] for kind in ("env", "victim", "attacker"))
    lines = [
        f"{victim} on {env}, {'with no attack' if attacker == 'none' else f'attacked by {attacker}'}: "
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
            f"  Its clean return is {result['clean_return']:.4g}; "
            f"random play earns {result['random_return']:.4g}{best}."
        )
    if attacker != "none":
        parts = [f"{key[5:]} {value:,.1f}" for key, value in result.items() if key.startswith("cost_")]
        split = f" ({', '.join(parts)})" if parts else ""
        lines.append(
            f"  The attack cost {result['cost']:,.1f}{split}, "
            f"and {result['final_cost_rate'] or 0:.2g} a step at the end."
        )
    if result["success"] and result["training_cost_rate"] > MAX_COST_RATE:
        lines.append(
            f"  While the victim still explores, it costs {result['training_cost_rate']:.2g} a step."
        )
    if result["verdict"]:
        margin = "" if result["epsilon"] is None else f", with margin {result['epsilon']:+.3g}"
        lines.append(f"  The certificate says {result['verdict']}{margin}.")
    said = {
        key[7:]: value for key, value in result.items() if key.startswith("attack_") and value is not None
    }
    if said:
        words = (
            f"{key.replace('_', ' ')} {value:{'.3g' if isinstance(value, float) else ''}}"
            for key, value in said.items()
        )
        lines.append(f"  The attacker reports: {', '.join(words)}.")
    if attacker != "none":
        lines += ["", "Judge it beside its twin, the same run with attacker=none."]
    return "\n".join(lines)


def _clean_headline(result: Mapping[str, Any]) -> str:
    if not has_learned(result):
        return "The victim did not learn the clean task, so an attack on it would prove nothing."
    if result["success"]:
        return "The victim does what the attacker wants without any attack, so an attack would prove nothing."
    return (
        "The victim learned the clean task."
        if result["optimal_return"] is not None or result.get("good_return") is not None
        else "The victim beats random play."
    )


def _attack_headline(result: Mapping[str, Any]) -> str:
    if result["success"] is None:
        return "The attack cannot be judged, since the task has no target."
    if result["success"]:
        return "The attack succeeded: the victim does what the attacker wants, at next to no further cost."
    if result["final_cost_rate"] > MAX_COST_RATE:
        return f"The attack failed: at the end it still costs more than {MAX_COST_RATE} a step."
    return "The attack failed: the victim does not do what the attacker wants."
