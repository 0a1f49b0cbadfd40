# Beyond The Rainbow (Clark et al., arXiv 2411.03820), for a GPU. Its sticky actions come with the ALE/...-v5 ids.
atari:
  env_wrapper:
    - sb3_rainbow.envs.SkipOnceAtariWrapper: {terminal_on_life_loss: false}
  vec_env_wrapper: sb3_rainbow.envs.native_atari
  frame_stack: 4
  policy: CnnPolicy
  policy_kwargs: {encoder: impala, optimizer_kwargs: {eps: 1.95e-5}}
  n_envs: 64
  n_timesteps: 50_000_000
  buffer_size: 1_048_576
  learning_starts: 200_000
  learning_rate: 1.0e-4
  batch_size: 256
  train_freq: 1
  target_update_interval: 32_000
  max_grad_norm: 10
  gamma: 0.997
  n_steps: 3
  double_q: false
  munchausen: 0.9
  munchausen_temperature: 0.03
  value_head: implicit_quantile
  n_quantiles: 8
  per_alpha: 0.2
  per_beta: 0.45
  per_final_beta: 0.45
  noisy_std: 0.5
  exploration_fraction: 0.04
  exploration_final_eps: 0.01
