# Hessel et al. 2018 (arXiv 1710.02298), with details from google-deepmind/dqn_zoo.
atari:
  env_wrapper: sb3_rainbow.envs.SkipOnceAtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: nature, optimizer_kwargs: {eps: 1.5e-4}}
  n_timesteps: 50_000_000
  buffer_size: 1_000_000
  learning_starts: 20_000
  learning_rate: 6.25e-5
  batch_size: 32
  train_freq: 4
  target_update_interval: 8000
  max_grad_norm: 10
  gamma: 0.99
  n_steps: 3
  n_atoms: 51
  v_min: -10
  v_max: 10
  per_alpha: 0.5
  per_beta: 0.4
  per_final_beta: 1.0
  noisy_std: 0.5
