"""Quick access to a module's parameters and children, for the paths that run at every step."""

from typing import Any

from torch import nn


class Registered:
    """A class attribute that reads its namesake from one of `nn.Module`'s tables, such as ``"_parameters"``.

    `nn.Module` looks there only after Python's own search has failed, which takes four times as long. Attributes of
    an instance or a subclass still come first, as pruning and parametrisations need.
    """

    def __init__(self, table: str) -> None:
        self.table = table

    def __set_name__(self, owner: type[nn.Module], name: str) -> None:
        self.name = name

    def __get__(self, module: nn.Module | None, owner: type[nn.Module]) -> Any:
        try:
            return module.__dict__[self.table][self.name]
        except KeyError, AttributeError:
            raise AttributeError(self.name) from None
