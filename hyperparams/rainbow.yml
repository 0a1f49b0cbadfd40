PongNoFrameskip-v4:
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: small, optimizer_kwargs: {eps: 1.5e-4}}
  n_envs: 16
  n_timesteps: 400_000
  buffer_size: 150_000
  learning_starts: 6400
  learning_rate: lin_1.3e-3
  batch_size: 64
  train_freq: 1
  target_update_interval: 1600
  gamma: 0.98
  n_steps: 5
  v_min: -3
  v_max: 3
  per_beta: 0.5
  per_final_beta: 0.5
  noisy_std: 0.25

default:
  policy: MlpPolicy
  n_timesteps: 100000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000
  learning_rate: lin_2e-3
