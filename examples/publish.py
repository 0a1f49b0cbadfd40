"""Publish an agent to the Hugging Face Hub from a script, and load it back.

Log in first with `hf auth login`. Loading unpickles the file, so it needs TRUST_REMOTE_CODE=True.
"""

import argparse

import numpy as np
from huggingface_sb3 import load_from_hub, package_to_hub
from stable_baselines3.common.env_util import make_vec_env

from sb3_rainbow import RainbowDQN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo_id", help="such as your-name/rainbow-CartPole-v1; it will be public")
    parser.add_argument("--steps", type=int, default=50_000)
    args = parser.parse_args()

    model = RainbowDQN("MlpPolicy", "CartPole-v1", seed=0).learn(args.steps)
    package_to_hub(
        model,
        model_name="rainbow-CartPole-v1",
        model_architecture="RainbowDQN",
        env_id="CartPole-v1",
        eval_env=make_vec_env("CartPole-v1"),
        repo_id=args.repo_id,
        video_length=100,
    )

    loaded = RainbowDQN.load(load_from_hub(args.repo_id, "rainbow-CartPole-v1.zip"))
    upright = np.zeros(4)
    print("Same Q-values:", np.array_equal(loaded.q_values(upright), model.q_values(upright)))


if __name__ == "__main__":
    main()
