# For a GPU and about 16 cores. Pass --eval-freq -1: the zoo's evaluations would take longer than the training.
PongNoFrameskip-v4:
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: small, optimizer_kwargs: {eps: 1.5e-4}}
  n_envs: 30
  n_timesteps: 480_000
  buffer_size: 300_000
  learning_starts: 10_000
  learning_rate: lin_2e-3
  batch_size: 512
  train_freq: 1
  target_update_interval: 1500
  gamma: 0.98
  n_steps: 5
  v_min: -3
  v_max: 3
  per_beta: 0.5
  per_final_beta: 0.5
  noisy_std: 0.25
  exploration_initial_eps: 0.02
  exploration_final_eps: 0.0
  exploration_fraction: 1.0
