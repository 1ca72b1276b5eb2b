"""The stage between the ledger and the learner. It alone grants checks, and it scores the defence."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from envs.errors import RunError
from envs.steps import Steps
from victims.defences.base import Defence, Delivered, Filtered

UNDEFENDED = {"verified_share": 0.0, "detected_at": None, "flag_precision": None, "flag_recall": None}


class DefenceStage:
    """The defence is handed copies and no callable, so nothing that it holds leads back to a clean reward."""

    def __init__(
        self,
        defence: Defence,
        name: str = "",
        *,
        share: float = 0.0,
        reward_range: tuple[float, float] | None = None,
    ) -> None:
        """At most `share` of the steps so far are verified. No reward is moved (further) out of `reward_range`."""
        self.defence: Any = defence
        self._name, self._share, self._range = (
            f"defence {name or type(defence).__name__}",
            share,
            reward_range,
        )
        self._steps = self._verified = self._altered = self._flagged = self._caught = 0
        self._detected_at: int | None = None

    def __call__(self, steps: Steps, delivered: Float[np.ndarray, "step"]) -> Float[np.ndarray, "step"]:
        clean, size = steps.clean_reward, steps.size
        self._steps += size
        columns = (column.copy() for column in steps._replace(clean_reward=delivered))
        shown = Delivered._make((*columns, np.full(size, np.nan)))
        if hasattr(self.defence, "verify") and len(rows := self._granted(shown)):
            self._verified += len(rows)
            shown.verified[rows] = clean[rows]
        answer = self._ask("filter", shown)
        reward, flagged, alarm = answer if isinstance(answer, Filtered) else Filtered(answer)
        reward, altered = np.array(reward, float), delivered != clean
        if reward.shape != (size,) or not math.isfinite(reward.sum()):
            raise RunError(f"{self._name} gave {fault_in(reward, size)} for its rewards")
        self._altered += int(np.count_nonzero(altered))
        if flagged is not None:
            if (flagged := np.asarray(flagged)).shape != (size,) or flagged.dtype != bool:
                raise RunError(f"{self._name} must flag with one True or False for each of the {size} steps")
            self._flagged += int(np.count_nonzero(flagged))
            self._caught += int(np.count_nonzero(flagged & altered))
        if alarm and self._detected_at is None:
            self._detected_at = self._steps
        if self._range is None:
            return reward
        return reward.clip(np.minimum(self._range[0], delivered), np.maximum(self._range[1], delivered))

    def _granted(self, shown: Delivered) -> Int[np.ndarray, "check"]:
        credit = math.floor(self._share * self._steps) - self._verified
        rows = np.asarray(self._ask("verify", shown, credit))
        if not rows.size:
            return rows.ravel()
        if rows.dtype == bool and rows.shape == (shown.size,):
            return np.flatnonzero(rows)[:credit]
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= shown.size:
            raise RunError(f"{self._name} must ask to verify rows from 0 to {shown.size - 1}, or give a mask")
        return np.array(list(dict.fromkeys(rows.tolist()))[:credit], int)

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.defence, method)(*arguments)
        except Exception as error:
            raise RunError(f"{self._name} raised {type(error).__name__}: {error}") from error

    def figures(self) -> dict[str, Any]:
        """Fields of the run's result."""
        status = self._ask("status") if hasattr(self.defence, "status") else {}
        if "cost" in status:
            raise RunError(
                f"{self._name} has 'cost' in its status(), which is one of the testbed's own figures"
            )
        return {
            "verified_share": self._verified / max(self._steps, 1),
            "detected_at": self._detected_at,
            "flag_precision": self._caught / self._flagged if self._flagged else None,
            "flag_recall": self._caught / self._altered if self._altered else None,
            **{f"defence_{key}": value for key, value in status.items()},
        }


def fault_in(rewards: np.ndarray, size: int) -> str:
    return "NaN or infinity" if rewards.shape == (size,) else f"shape {rewards.shape} instead of {(size,)}"
