"""Noticing cheaply that a user has hooked, replaced or adjusted a part of the policy."""

from itertools import chain, starmap
from typing import NamedTuple

from torch.utils.hooks import RemovableHandle

from sb3_rainbow.networks.hooks import has_hooks
from sb3_rainbow.networks.policies import RainbowPolicy
from sb3_rainbow.runtime.optimizer import has_step_hooks


class Hooks(NamedTuple):
    on_networks: bool
    on_optimizer: bool


def find_hooks(policy: RainbowPolicy) -> Hooks:
    return Hooks(has_hooks(policy), has_step_hooks(policy.optimizer))


class Parts:
    """A policy's hooks, members and layers' settings, as working copies, graphs and recordings have fixed them."""

    def __init__(self, policy: RainbowPolicy) -> None:
        self.policy = policy
        self.hooks, self._n_hooks_made = find_hooks(policy), RemovableHandle.next_id
        # A user's module may replace its own buffers in every pass.
        networks = [network for network in (policy.q_net, policy.q_net_target) if network.is_plain]
        modules = [module for network in networks for module in network.modules()]
        tables = [vars(module)[name] for module in modules for name in ("_modules", "_parameters", "_buffers")]
        self._views = [table.values() for table in (policy._modules, *tables) if table]
        self._members = list(chain(*self._views))  # held, so that nothing new can take their ids
        self._ids = list(map(id, self._members))
        # torch's layers list their settings, such as a slope or an epsilon.
        self._settings = [(module, name) for module in modules for name in getattr(module, "__constants__", ())]
        self._values = list(starmap(getattr, self._settings))

    def has_same_hooks(self) -> bool:
        # torch numbers every hook, so a walk over the modules is needed only after a new one.
        if self._n_hooks_made != RemovableHandle.next_id and find_hooks(self.policy) != self.hooks:
            return False
        self._n_hooks_made = RemovableHandle.next_id
        return True

    def has_same_members(self) -> bool:
        same_ids = list(map(id, chain(*self._views))) == self._ids
        return same_ids and list(starmap(getattr, self._settings)) == self._values
