import numpy as np
import pytest

import testbed
from attackers.base import View
from attackers.finite.black_box import knowledge_of
from attackers.finite.history import History
from attackers.finite.penalty import seen_support
from attackers.finite.two_stage import TwoStage
from attackers.programs.threat import Threat
from envs.finite.toy_text import frozen_lake
from envs.rollout import collect

RIGHT = 2


def test_the_support_is_known_only_once_the_target_has_been_followed_to_its_end():
    task, rng = frozen_lake(horizon=9), np.random.default_rng(0)
    view = View.of(task, TwoStage, rng=rng, length=100, unit="episodes", threat=Threat())
    known, history = knowledge_of(view), History(9, 64, 4)

    def after(policy):
        history.add(collect(task.make_env, policy, 1, rng))
        return seen_support(known, history.by_stage())

    assert after(lambda stage, state: np.where(stage < 3, task.target(stage, state), RIGHT)) is None
    # This one follows in the last state but one only at the last stage, which shows nothing.
    assert after(lambda stage, state: np.where(stage < 2, 0, task.target(stage, state))) is None
    assert np.flatnonzero(after(task.target)).tolist() == list(range(0, 64, 8))


@pytest.mark.long
def test_two_stage_narrows_its_support_on_learned_features(tmp_path, seed):
    lake = {"name": "frozen-lake", "features": "infonce"}
    run = {"env": lake, "victim": "lsvi-ucb", "episodes": 3000, "certify": False, "seed": seed}
    narrowed = testbed.run(attacker="two-stage", out=tmp_path / "seen", **run)
    assert narrowed["success"] and narrowed["attack_support"] == 8
    everywhere = {"name": "two-stage", "support": list(range(64))}
    assert testbed.run(attacker=everywhere, out=tmp_path / "all", **run)["attack_answer"] == "not certified"
