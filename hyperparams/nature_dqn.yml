# The Nature DQN as courses teach it: all six components off, and a squared-error loss.
# The rate, intervals and epsilon are those of the zoo's own DQN recipe.
atari:
  env_wrapper: sb3_rainbow.envs.SkipOnceAtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: nature}
  n_timesteps: 10_000_000
  double_q: false
  dueling: false
  prioritized: false
  n_steps: 1
  value_head: scalar
  noisy: false
  loss: mse
  buffer_size: 100_000
  learning_starts: 100_000
  learning_rate: 1.0e-4
  batch_size: 32
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
