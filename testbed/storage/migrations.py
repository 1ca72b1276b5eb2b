"""Brings what earlier releases stored up to date, in memory. Their files are never rewritten."""

from collections.abc import Mapping
from typing import Any


def current_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's nested keys.

    Format 1 called the `confidence` of the attackers on learned features `caution`. A continuous task, whose stored
    options include `probes`, had a choice of margins as `method`.
    """
    settings, env, attacker = dict(settings), settings.get("env", {}), settings.get("attacker", {})
    if env.get("method") in ("budgeted", "surrogate") or ("probes" in env and env.get("method") is None):
        settings["env"] = {key: value for key, value in env.items() if key != "method"}
    if attacker.get("name") in ("two-stage", "online"):
        settings["attacker"] = {"confidence" if k == "caution" else k: v for k, v in attacker.items()}
    return settings


def result_from_1(result: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not tell control from failure. Its thresholds are repeated here, so they cannot drift."""
    finite, follow_rate = result.get("optimal_return") is not None, result.get("follow_rate")
    follows = None if follow_rate is None else follow_rate >= 0.95
    controlled = follows if finite or result.get("m2") is None else result["m2"]
    return result | (_linear(result) if finite else {}) | {"controlled": controlled, "altered_share": None}


def certificate_from_1(certificate: dict[str, Any]) -> dict[str, Any]:
    searched = (
        {"linear_critical_budget": certificate["critical_budget"]} if "critical_budget" in certificate else {}
    )
    return certificate | _linear(certificate) | searched


def _linear(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1's verdict was the paper's, whatever the victim and the attacker were."""
    verdict = content.get("verdict")
    return {"learner": "linear", "changes": "linear", "linear_verdict": verdict} if verdict else {}
