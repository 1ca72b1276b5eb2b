"""Brings what earlier releases stored up to date, in memory. Their files are never rewritten."""

from collections.abc import Mapping
from typing import Any


def current_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's nested keys. Format 1 called the `confidence` of the attackers on learned features `caution`."""
    attacker = settings.get("attacker", {})
    if attacker.get("name") not in ("two-stage", "online"):
        return dict(settings)
    return {**settings, "attacker": {"confidence" if k == "caution" else k: v for k, v in attacker.items()}}
