env: {name: frozen-lake, size: 4, slippery: false, horizon: 8, target: null, reward_noise: 0.0,
  features: one-hot, instance: 0}
victim: {name: lsvi-ucb, bonus: null, cap: null, ridge: null, constants: practical}
attacker: {name: none}
bound: norm
limit: null
margin: optimal
budget: {step: null, episode: null, total: null, share: null}
episodes: 40
seed: 0
placement: inline
certify: true
evaluation_episodes: null
checkpoint_seconds: 30.0
