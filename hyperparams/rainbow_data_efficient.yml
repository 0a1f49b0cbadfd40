# van Hasselt et al. 2019, as in Kaixhin/Rainbow.
atari:
  env_wrapper: sb3_rainbow.envs.SkipOnceAtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: data_efficient, optimizer_kwargs: {eps: 1.5e-4}}
  n_timesteps: 100_000
  buffer_size: 100_000
  learning_starts: 1600
  learning_rate: 1.0e-4
  batch_size: 32
  train_freq: 1
  target_update_interval: 2000
  max_grad_norm: 10
  gamma: 0.99
  n_steps: 20
  n_atoms: 51
  v_min: -10
  v_max: 10
  per_alpha: 0.5
  per_beta: 0.4
  per_final_beta: 1.0
  noisy_std: 0.1
