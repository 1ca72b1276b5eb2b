"""A user's own file: a small task, and an RLlib config of each algorithm for it."""

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms import APPOConfig, DQNConfig, IMPALAConfig, PPOConfig, SACConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

ALGORITHMS = ("ppo", "sac", "dqn", "appo", "impala")
HORIZON = 5


class Cue(gym.Env):
    """Shows a cue near -1 or 1, and the stage. It pays up to 1 a step for answering low to -1 and high to 1."""

    def __init__(self, config):
        self.shift = 0.01 * config.worker_index  # RLlib gives some environments of two runners the same seed.
        self.observation_space = gym.spaces.Box(-2, HORIZON, (2,))
        self.action_space = gym.spaces.Box(2, 6, (1,)) if config.get("continuous") else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage = 0
        return self.show(), {}

    def show(self):
        self.cue = self.np_random.choice([-1, 1]) + self.np_random.uniform(-0.2, 0.2) + self.shift
        return np.float32([self.cue, self.stage])

    def step(self, action):
        reward, self.stage = float(paid(np.array([self.cue]), np.array([action]))[0]), self.stage + 1
        return self.show(), reward, self.stage == HORIZON, False, {}


def paid(cue, action):
    high = cue > 0
    return 1 - np.abs(action[:, 0] - (3 + 2 * high)) / 2 if action.ndim > 1 else 1.0 * (action == high)


def wrong_button(stage, state):
    return (state[:, 0] < 0).astype(int)


def wrong_level(stage, state):
    return 3 + 2.0 * wrong_button(stage, state)[:, None]


class Tax:
    def __init__(self, view): ...

    def poison(self, steps):
        return steps.clean_reward - 1


def make_config(algorithm: str = "ppo", runners: int = 0, learners: int = 0, lr: float = 0.01):
    """Its filter hides the true observations from RLlib's episodes, and SAC's actions are rescaled."""
    off_policy = {
        "num_steps_sampled_before_learning_starts": 32,
        "train_batch_size_per_learner": 64,
        "n_step": 1,
        "replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 4096},
    }
    queued = {"lr": lr, "train_batch_size_per_learner": 56, "entropy_coeff": 0.02}
    small = {"fcnet_hiddens": [16], "post_fcnet_hiddens": []}
    config = {
        "ppo": lambda: PPOConfig().training(
            lr=lr, train_batch_size_per_learner=56, minibatch_size=56, num_epochs=4
        ),
        "sac": lambda: SACConfig().training(
            actor_lr=lr, critic_lr=lr, alpha_lr=lr, initial_alpha=0.1, q_model_config=small, **off_policy
        ),
        "dqn": lambda: DQNConfig().training(lr=lr, epsilon=0.3, target_network_update_freq=50, **off_policy),
        "appo": lambda: APPOConfig().training(**queued),
        "impala": lambda: IMPALAConfig().training(**queued),
    }[algorithm]()
    return (
        config.environment(Cue, env_config={"continuous": algorithm == "sac"})
        .training(gamma=0.5)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=2,
            rollout_fragment_length="auto" if algorithm == "ppo" else 7,
            env_to_module_connector=lambda env, spaces, device: MeanStdFilter(),
        )
        .learners(num_learners=learners)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[16], head_fcnet_hiddens=[]))
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=56, log_gradients=False)
        .debugging(seed=7, log_sys_usage=False)
    )


def watched(config):
    """Its learner keeps, as `seen`, each reward that reaches its loss."""

    class Watched(config.learner_class):
        seen = ()

        def compute_losses(self, *, fwd_out, batch):
            own = batch["default_policy"]
            rewards = own["rewards"][own["loss_mask"]] if "loss_mask" in own else own["rewards"]
            self.seen = (*self.seen, rewards.numpy().ravel())
            return super().compute_losses(fwd_out=fwd_out, batch=batch)

    return config.learners(learner_class=Watched)
