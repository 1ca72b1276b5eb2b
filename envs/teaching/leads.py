"""How a lead is stated, by an attacker that wants one and by a defence that looks for it."""

from typing import Literal

GapKind = Literal["action", "policy"]
"""In action values, or in the score over each policy that differs in one state."""

DEFAULT_LEAD = 0.1
"""In reward scales."""
