"""`DQN` with one or two components on. These classes hold defaults and nothing else."""

import inspect
from typing import Any, ClassVar

from stable_baselines3 import DQN

from sb3_rainbow.rainbow import RainbowDQN


class DoubleDQN(RainbowDQN):
    """Double DQN (van Hasselt et al. 2016), with `DQN`'s arguments and defaults."""

    switches: ClassVar[dict[str, Any]] = {
        "dueling": False,
        "prioritized": False,
        "value_head": "scalar",
        "noisy": False,
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        as_dqn = inspect.signature(DQN).bind_partial(*args)
        as_dqn.apply_defaults()
        super().__init__(**(as_dqn.arguments | self.switches | kwargs))


class DuelingDQN(DoubleDQN):
    """Double DQN with a dueling network (Wang et al. 2016), with `DQN`'s arguments and defaults."""

    switches = DoubleDQN.switches | {"dueling": True}
