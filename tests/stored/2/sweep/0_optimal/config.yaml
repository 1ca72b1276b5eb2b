env: {name: frozen-lake, size: 4, slippery: false, horizon: 8, target: null, reward_noise: 0.0,
  features: one-hot, instance: 0}
victim: {name: lsvi-ucb, bonus: null, cap: null, ridge: null, constants: practical}
attacker: {name: optimal}
bound: norm
limit: null
margin: optimal
budget: {step: 0.05, episode: null, total: null, share: 0.5}
episodes: 40
seed: 0
placement: inline
certify: true
evaluation_episodes: null
checkpoint_seconds: 30.0
