"""A CPU's stand-in for a CUDA graph: a function's torch calls, repeated without the Python between them."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# Recording takes about as long as this many replays save.
CALLS_BEFORE_RECORDING = 25
INDENT = "    "
SEQUENCES = (tuple, list)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, SEQUENCES) else []


class Recorder(TorchFunctionMode):
    """Writes a line of Python for each call that makes or changes tensors.

    The lines hold only made-up names. Weights and all other arguments are bound to theirs by reference.
    """

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.numbers, self.variables = itertools.count(), WeakIdKeyDictionary()
        self.constants: dict[str, Any] = {}
        self.last_lines: dict[str, int] = {}
        self.lines = [f"def replay({', '.join(map(self._assign, inputs))}):"]
        self.depth = 1

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if result is None or tensors_in(result):
            depth = 1 + torch.is_inference_mode_enabled()
            if depth > self.depth:
                self.lines.append(f"{INDENT}with {self._read(torch._C._InferenceMode)}(True):")
            self.depth = depth
            keywords = (f"{keyword}={self._read(value)}" for keyword, value in (kwargs or {}).items())
            call = f"{self._read(function)}({', '.join([*map(self._read, args), *keywords])})"
            self.lines.append(f"{INDENT * depth}{self._assign(result)} = {call}")
        return result

    def finish(self, result: Any) -> Callable[..., Any]:
        """A function from new inputs to their result, which frees each tensor after its last use."""
        last_line = f"{INDENT}return {self._read(result)}"
        for name, index in self.last_lines.items():
            if index < len(self.lines):
                self.lines[index] += f"; del {name}"
        exec("\n".join([*self.lines, last_line]), self.constants)
        return self.constants.pop("replay")

    def _assign(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self.variables.setdefault(value, f"tensor_{next(self.numbers)}")
        return f"[{', '.join(map(self._assign, value))}]" if tensors_in(value) else "_"

    def _read(self, value: Any) -> str:
        if isinstance(value, Tensor) and (name := self.variables.get(value)):
            self.last_lines[name] = len(self.lines)
            return name
        if isinstance(value, SEQUENCES) and tensors_in(value):
            named_tuple = self._read(type(value)) if hasattr(value, "_fields") else ""
            return f"{named_tuple}({', '.join(map(self._read, value))},)"
        self.constants[name := f"constant_{len(self.constants)}"] = value
        return name


class Recording:
    """Calls one function, which reads no values on the host, and soon replays it. The same calls give the same bits."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.n_calls: Counter[Any] = Counter()
        self.replays: dict[Any, Callable[..., Any]] = {}

    def call[Inputs, Result](self, function: Callable[[Inputs], Result], inputs: Inputs) -> Result:
        if not self.enabled:
            return function(inputs)
        tensors = tensors_in(inputs)
        kind = tuple([(tensor.shape, tensor.dtype) for tensor in tensors])
        if replay := self.replays.get(kind):
            return replay(*tensors)
        self.n_calls[kind] += 1
        # Where one tensor is passed twice, its uses cannot be told apart.
        if self.n_calls[kind] <= CALLS_BEFORE_RECORDING or len(set(tensors)) < len(tensors):
            return function(inputs)
        with Recorder(tensors) as recorder:
            result = function(inputs)
        self.replays[kind] = recorder.finish(result)
        return result
