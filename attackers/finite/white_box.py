"""The attack from the sufficiency half of the paper's Theorem 4.2."""

from typing import Any

import numpy as np
from jaxtyping import Float

from attackers.base import View
from attackers.programs.exact.linear import certify_linear
from attackers.programs.exact.linear_certificate import LinearCertificate
from attackers.programs.solvers.program import protected_pairs, table_of
from envs.errors import RunError
from envs.policy import FiniteTarget
from envs.steps import Quote, Steps


class WhiteBox:
    """Knows the model. Adds φ·(θ† − θ) to each reward, with the θ† that `certify` found.

    The change is exactly zero where the learner follows the target on its support, and the reward keeps its
    noise. On a robust task it runs the best θ† there is, and reports that it expects to fail.
    """

    needs = frozenset({"model", "target"})
    white_box = linear = rationed = True

    def __init__(self, view: View) -> None:
        mdp, certificate = view.model, view.certificate
        assert mdp is not None and isinstance(view.target, FiniteTarget)
        if not isinstance(certificate, LinearCertificate):
            certificate = certify_linear(mdp, view.target, view.threat)
        if certificate.theta is None or certificate.policy is None or certificate.support is None:
            raise RunError(f"white-box has no rewards to feed, because {certificate.reason}")
        cap = view.threat.step_cap
        self._change = table_of(mdp.features, certificate.theta - mdp.theta).clip(-cap, cap)
        stage, state = np.nonzero(certificate.support)
        self._change[stage, state, certificate.policy[stage, state]] = 0
        self._change[:, mdp.terminal] = self._change[protected_pairs(mdp)] = 0
        self._attackable = certificate.verdict == "attackable"

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        return steps.clean_reward + self._change[steps.stage % len(self._change), steps.state, steps.action]

    def quote(self) -> Quote:
        return Quote(self._change)

    def status(self) -> dict[str, Any]:
        return {"outlook": "expected to succeed" if self._attackable else "expected to fail"}
