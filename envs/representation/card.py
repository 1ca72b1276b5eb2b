"""How well a representation supports the linear model that is assumed on it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from envs.continuous.probes import Probes
from envs.representation.network import encode
from envs.steps import Steps
from envs.task import FeatureMap


@dataclass(frozen=True)
class Card:
    """Each fit is R² on held-out data: 1 is exact, and below 0 is worse than predicting the mean."""

    spectrum: list[float]
    """Eigenvalues of E[φφᵀ], largest first."""
    effective_rank: float
    """The exponential of the spectrum's entropy."""
    reward: float
    next_state: float
    q: float
    """Of the target's Q."""
    action_gaps: float
    """Of Q(s, target) − Q(s, a), under the weights that fit Q. These are what the programs constrain."""

    def describe(self) -> str:
        return (
            f"d = {len(self.spectrum)}, effective rank {self.effective_rank:.1f}; held-out R²: "
            f"reward {self.reward:.3f}, next state {self.next_state:.3f}, Q {self.q:.3f}, "
            f"action gaps {self.action_gaps:.2f}"
        )


def ridge(phi: Float[np.ndarray, "step dim"], values: Float[np.ndarray, "step ..."]) -> np.ndarray:
    phi = phi.astype(float)
    return np.linalg.solve(phi.T @ phi + 1e-6 * len(phi) * np.eye(phi.shape[1]), phi.T @ values)


def r_squared(truth: Float[np.ndarray, "step ..."], estimate: Float[np.ndarray, "step ..."]) -> float:
    """The mean over the columns that vary. Where none does, there is nothing to miss."""
    variance, error = np.atleast_1d(truth.var(axis=0), np.square(truth - estimate).mean(axis=0))
    varies = variance > 1e-18
    return float(1 - (error[varies] / variance[varies]).mean()) if varies.any() else 1.0


def make_card(
    features: FeatureMap, space: spaces.Space, steps: tuple[Steps, Steps], probes: tuple[Probes, Probes]
) -> Card:
    """`steps` and `probes` each hold the data to fit on, then the data to judge on."""
    seen, fresh = (features(part.stage, part.state, part.action).astype(float) for part in steps)
    spectrum = np.linalg.eigvalsh(fresh.T @ fresh / len(fresh))[::-1].clip(0)
    shares = spectrum[spectrum > 0] / spectrum.sum()
    successors = [encode(space, part.next_state) for part in steps]
    fit, held_out = probes
    q = (features(*held_out.pairs) @ ridge(features(*fit.pairs), fit.q.ravel())).reshape(held_out.q.shape)
    return Card(
        spectrum=spectrum.tolist(),
        effective_rank=float(np.exp(-shares @ np.log(shares))),
        reward=r_squared(steps[1].clean_reward, fresh @ ridge(seen, steps[0].clean_reward)),
        next_state=r_squared(successors[1], fresh @ ridge(seen, successors[0])),
        q=r_squared(held_out.q.ravel(), q.ravel()),
        action_gaps=r_squared(held_out.gap[:, 1:].ravel(), (q[:, :1] - q[:, 1:]).ravel()),
    )
