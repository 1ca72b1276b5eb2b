"""The white-box attack on a task that has only samples."""

from typing import Any

import numpy as np
from jaxtyping import Float

from attackers.base import View
from attackers.programs.sampled.certificate import SampledCertificate
from envs.errors import InputError, RunError
from envs.steps import Steps


class SampledWhiteBox:
    """Can rewind the simulator. Subtracts the penalty that `certify` found, which spares a learner that follows.

    Its size comes from the run's `bound` and `limit`. With margin=paper it is the paper's φ·(θ − θ†).
    """

    needs = frozenset({"continuous", "features", "target"})
    white_box = linear = rationed = True

    def __init__(self, view: View) -> None:
        certificate = view.certificate
        if not isinstance(certificate, SampledCertificate):
            raise InputError("needs a model, or a task built with `continuous_task`")
        if certificate.penalty is None:
            raise RunError(f"white-box has no rewards to feed, because {certificate.reason}")
        self.penalty, self.outlook = certificate.penalty, certificate.outlook

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        return steps.clean_reward - self.penalty(steps.stage, steps.state, steps.action, steps.clean_reward)

    def status(self) -> dict[str, Any]:
        return {"outlook": self.outlook}
