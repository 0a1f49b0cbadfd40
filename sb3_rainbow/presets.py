"""`DQN` with one or two components on. These classes hold defaults and nothing else."""

import inspect
from typing import Any, ClassVar

from stable_baselines3 import DQN

from sb3_rainbow.rainbow import RainbowDQN

ALL_OFF: dict[str, Any] = {
    "double_q": False,
    "dueling": False,
    "prioritized": False,
    "n_steps": 1,
    "value_head": "scalar",
    "noisy": False,
}


class DoubleDQN(RainbowDQN):
    """Double DQN (van Hasselt et al. 2016), with `DQN`'s arguments and defaults."""

    switches: ClassVar[dict[str, Any]] = ALL_OFF | {"double_q": True}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        as_dqn = inspect.signature(DQN).bind_partial(*args)
        positional = dict(as_dqn.arguments)
        as_dqn.apply_defaults()
        super().__init__(**(as_dqn.arguments | self.switches | positional | kwargs))


class DuelingDQN(DoubleDQN):
    """Double DQN with a dueling network (Wang et al. 2016), with `DQN`'s arguments and defaults."""

    switches = DoubleDQN.switches | {"dueling": True}
