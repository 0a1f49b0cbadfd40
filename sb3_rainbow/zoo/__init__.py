"""Rainbow in the RL Zoo. Installing the package registers it; `register` is for a Python that skips ``.pth`` files."""


def register() -> None:
    """Make ``rainbow`` one of the zoo's algorithms. Calling it again does nothing."""
    from rl_zoo3.utils import ALGOS

    from sb3_rainbow import RainbowDQN

    if ALGOS.get("rainbow") is RainbowDQN:
        return
    ALGOS["rainbow"] = RainbowDQN

    from sb3_rainbow.zoo import experiments

    experiments.install()


# The start-up hook calls `register` as the zoo loads. That must not happen halfway through one of our modules.
import rl_zoo3  # noqa: E402, F401
