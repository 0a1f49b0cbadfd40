"""Rainbow in the RL Zoo. Installing the package registers it; `register` is for a Python that skips ``.pth`` files."""

ALGO = "rainbow"


def register() -> None:
    """Make ``rainbow`` one of the zoo's algorithms. Calling it again does nothing."""
    from rl_zoo3.utils import ALGOS

    from sb3_rainbow import RainbowDQN, hub

    if ALGOS.get(ALGO) is RainbowDQN:
        return
    ALGOS[ALGO] = RainbowDQN

    from sb3_rainbow.zoo import experiments, tuning

    hub.register()
    experiments.install()
    tuning.install()


# The start-up hook calls `register` as the zoo loads. That must not happen halfway through one of our modules.
import rl_zoo3  # noqa: E402, F401
