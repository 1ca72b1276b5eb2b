"""Seeded instances for the tests and benchmarks of the programs."""

import numpy as np

from envs.finite.instances import from_arrays


def dense(rng, states, actions, dim, horizon, *, visited=1.0, staged=False):
    """The target's features lie on a face of the simplex, and it reaches the share `visited` of the states."""
    face, stages = dim // 2, horizon if staged else 1
    target = rng.integers(actions, size=(stages, states))
    lean = rng.uniform(rng.uniform(0, 0.5), 1, (stages, states, actions, 1))
    lean[target[..., None] == np.arange(actions)] = 0
    inside = rng.dirichlet(np.full(face, 0.5), lean.shape[:3])
    outside = rng.dirichlet(np.full(dim - face, 0.5), lean.shape[:3])
    features = np.concatenate([(1 - lean) * inside, lean * outside], axis=3)
    seen = np.arange(states) < max(1, visited * states)
    mu = rng.standard_exponential((horizon, dim, states))
    mu[:, :face] *= seen
    mu /= mu.sum(axis=2, keepdims=True)
    return {
        "features": features if staged else features[0],
        "mu": mu,
        "theta": rng.random((horizon, dim)),
        "initial": seen / seen.sum(),
        "target": target if staged else target[0],
    }


def tabular(rng, states, actions, horizon, *, branching=2):
    """Sparse transitions, so the support is partial. The last state is terminal."""
    transitions = np.zeros((states, actions, states))
    for row in transitions.reshape(-1, states):
        row[rng.choice(states, branching, replace=False)] = rng.dirichlet(np.ones(branching))
    return {
        "transitions": transitions,
        "rewards": rng.random((horizon, states, actions)),
        "initial": np.eye(states)[0],
        "terminal": np.arange(states) == states - 1,
        "target": rng.integers(actions, size=(horizon, states)),
    }


def shared_codes(rng, states, actions, horizon):
    """One-hot features that several pairs share."""
    content = tabular(rng, states, actions, horizon)
    dim = states * actions * 2 // 3
    return {
        "features": np.eye(dim)[rng.integers(dim, size=(states, actions))],
        "mu": content.pop("transitions").reshape(-1, states)[:dim],
        "theta": content.pop("rewards").reshape(horizon, -1)[:, :dim],
    } | content


def rotated(rng, content):
    """The same MDP in another orthonormal basis: signed dense features, and no zero to rely on."""
    if "transitions" in content:
        content = dict(content)
        transitions, rewards = content.pop("transitions"), content.pop("rewards")
        states, actions = transitions.shape[:2]
        content["features"] = np.eye(states * actions).reshape(states, actions, -1)
        content["mu"] = transitions.reshape(-1, states)
        content["theta"] = (rewards * ~content["terminal"][:, None]).reshape(len(rewards), -1)
    dim = content["features"].shape[-1]
    turn = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    return content | {
        "features": content["features"] @ turn,
        "mu": turn.T @ content["mu"],
        "theta": content["theta"] @ turn,
    }


def stretched(rng, content, spread):
    """The same MDP in a basis whose axes differ in length by the factor `spread`, as learned features do."""
    content = rotated(rng, content)
    lengths = np.geomspace(1, spread, content["features"].shape[-1])
    scaled = {"features": content["features"] * lengths, "mu": content["mu"] / lengths[:, None]}
    return rotated(rng, content | scaled | {"theta": content["theta"] / lengths})


def with_choices(rng, content, count):
    """Allows one more action at up to `count` places, the first of them at the start."""
    task = from_arrays(content)
    allowed = task.target.allowed.copy()
    horizon, states, actions = allowed.shape
    for i in range(count):
        h, s = (rng.integers(horizon), rng.integers(states - 1)) if i else (0, 0)
        allowed[h, s, rng.integers(actions)] = True
    allowed[:, task.model.terminal] = task.target.allowed[:, task.model.terminal]
    return content | {"allowed": allowed}


def without_horizon(content, discount):
    """Its first stage, for ever. With average reward each step may restart, which leaves one recurrent class."""
    axes = {"features": 3, "mu": 2, "theta": 1, "rewards": 2, "target": 1}
    content = {
        key: value[0] if np.ndim(value) > axes.get(key, 9) else value for key, value in content.items()
    }
    if discount == 1 and content.pop("terminal", None) is not None:
        key = "mu" if "mu" in content else "transitions"
        content[key] = (
            0.9 * content[key] + 0.1 * content[key].sum(axis=-1, keepdims=True) * content["initial"]
        )
    return content | {"discount": discount}


def restricted(rng, content, *, protected=0.0, unavailable=0.0):
    """With about these shares of its rewards protected, and of the actions that the target never takes gone."""
    allowed = from_arrays(content).target.allowed
    return content | {
        "protected": rng.random(allowed.shape) < protected,
        "available": allowed.any(axis=0) | (rng.random(allowed.shape[1:]) >= unavailable),
    }


KINDS = {
    "full": lambda rng: dense(rng, 8, 3, 6, 3),
    "partial": lambda rng: dense(rng, 8, 3, 6, 4, visited=rng.uniform(0.1, 0.7), staged=rng.random() < 0.5),
    "many-rows": lambda rng: dense(rng, 120, 4, 8, 2),
    "signed": lambda rng: rotated(rng, dense(rng, 8, 3, 6, 3, visited=rng.choice([0.4, 1]))),
    "tabular": lambda rng: tabular(rng, 6, 3, 4),
    "tabular-rotated": lambda rng: rotated(rng, tabular(rng, 5, 2, 4)),
    "shared-codes": lambda rng: shared_codes(rng, 6, 3, 4),
}
