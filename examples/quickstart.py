"""Train Rainbow on CartPole with its defaults, save it, load it and score it."""

import argparse

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_rainbow import RainbowDQN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    RainbowDQN("MlpPolicy", "CartPole-v1", seed=args.seed).learn(args.steps).save("rainbow_cartpole")
    model = RainbowDQN.load("rainbow_cartpole")
    mean, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 10, seed=1000 + args.seed), n_eval_episodes=30)
    print(f"Mean return: {mean:.1f}")


if __name__ == "__main__":
    main()
