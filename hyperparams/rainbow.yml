PongNoFrameskip-v4:
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs:
    encoder: small
    layer_norm: true
    optimizer_kwargs: {eps: 1.0e-5, weight_decay: 0.15, decoupled_weight_decay: true}
  n_envs: 16
  n_timesteps: 375_000
  buffer_size: 200_000
  learning_starts: 6400
  learning_rate: lin_2e-3
  batch_size: 64
  train_freq: 1
  target_update_interval: 1600
  n_steps: 8
  v_min: -3
  v_max: 3
  # Sharp priorities, little corrected, keep the few lost points in the batches.
  per_alpha: 0.7
  per_beta: 0.3
  per_final_beta: 0.3
  noisy_std: 0.3
  # With noise alone, an agent can settle into losing the same serve again and again.
  exploration_initial_eps: 0.06
  exploration_final_eps: 0.0
  exploration_fraction: 1.0

# Sized for a CPU. For tens of millions of steps on a GPU, see rainbow_btr.yml.
atari:
  env_wrapper: sb3_rainbow.envs.SkipOnceAtariWrapper
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs:
    encoder: small
    net_arch: [256]
    layer_norm: true
    optimizer_kwargs: {eps: 1.5e-5, weight_decay: 0.1, decoupled_weight_decay: true}
  n_envs: 14
  n_timesteps: 1_000_000
  buffer_size: 300_000
  learning_starts: 10_000
  learning_rate: lin_1e-3
  batch_size: 64
  train_freq: 1
  target_update_interval: 1400
  n_steps: 8
  per_beta: 0.5
  per_final_beta: 0.5
  random_shift: 2
  noisy_std: 0.1
  exploration_fraction: 0.05
  exploration_final_eps: 0.005

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000
  normalize: {norm_reward: false}
  learning_rate: lin_2e-3

Acrobot-v1:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128], layer_norm: true}
  n_envs: 2
  n_timesteps: 100_000
  normalize: {norm_reward: false}
  value_head: scalar
  loss: mse
  double_q: false
  prioritized: false
  noisy: false
  buffer_size: 30_000
  learning_rate: lin_2e-3
  batch_size: 128
  train_freq: 1
  target_update_interval: 200
  gamma: 0.98
  n_steps: 2

MountainCar-v0:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_envs: 4
  n_timesteps: 120_000
  normalize: {norm_reward: false}
  buffer_size: 20_000
  learning_rate: lin_3e-3
  batch_size: 128
  train_freq: 2
  target_update_interval: 400
  gamma: 0.98
  # With more noise, some seeds find the flag too late to learn a short way there.
  noisy_std: 0.1

# Fuel costs 0.3 a step among returns that span hundreds, which is far finer than 51 atoms.
LunarLander-v3:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128], layer_norm: true}
  n_envs: 2
  n_timesteps: 100_000
  value_head: scalar
  loss: mse
  prioritized: false
  noisy: false
  exploration_final_eps: 0.02
  learning_rate: lin_1.5e-3
  batch_size: 128
  train_freq: 1
  target_update_interval: 200
  n_steps: 4

FlappyBirdFeatures-v0:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_envs: 16
  n_timesteps: 800_000
  normalize: {norm_reward: false}
  learning_starts: 4000
  learning_rate: lin_1e-3
  batch_size: 128
  train_freq: 1
  target_update_interval: 1600
  gamma: 0.98
  n_steps: 8
  noisy_std: 0.1
  # With noise alone, some seeds do not find their way through the first pipe for 200,000 steps.
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.0
  exploration_fraction: 0.11

default:
  policy: MlpPolicy
  n_timesteps: 100_000
