PongNoFrameskip-v4:
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: dict(encoder="small", optimizer_kwargs=dict(eps=1.5e-4))
  n_envs: 16
  n_timesteps: 240000
  buffer_size: 100000
  learning_starts: 6400
  learning_rate: lin_1.5e-3
  batch_size: 128
  train_freq: 1
  target_update_interval: 1600
  gamma: 0.98
  n_steps: 5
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
