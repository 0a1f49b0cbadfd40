# For the Atari-100k protocol: 100,000 steps of a NoFrameskip-v4 id.
atari:
  env_wrapper: sb3_rainbow.envs.SkipOnceAtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: small, optimizer_kwargs: {eps: 1.5e-4}}
  n_envs: 5
  n_timesteps: 100_000
  buffer_size: 100_000
  learning_starts: 2000
  learning_rate: lin_1e-3
  batch_size: 48
  train_freq: 1
  target_update_interval: 500
  gamma: 0.98
  n_steps: 7
  v_min: -5
  v_max: 5
  per_beta: 0.5
  per_final_beta: 0.5
  random_shift: 4
  double_q: false
  noisy: false
  exploration_final_eps: 0.01
