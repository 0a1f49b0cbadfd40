"""Mixed precision without repeated casts: float32 weights, and a working copy that is cast once a change."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from sb3_rainbow.networks.encoders import ImageEncoder
from sb3_rainbow.networks.policies import QNetwork

# The values of each weight that are watched on a CPU, as torch does not count writes through `.data`.
N_PROBES = 8


def has_convolutions(network: QNetwork) -> bool:
    return any(isinstance(module, ImageEncoder) for module in network.modules())


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: str, network: QNetwork) -> torch.dtype:
    """With "auto", bfloat16 for our image encoders where the hardware has it. Small networks gain nothing from it."""
    if precision == "auto":
        fast = network.is_plain and has_convolutions(network) and has_fast_bfloat16(network.device)
        precision = "bfloat16" if fast else "float32"
    return getattr(torch, precision)


def reducible_parameters(network: QNetwork) -> list[nn.Parameter]:
    """Our convolutions' and the hidden layers'. Outputs, and so losses and projections, stay float32."""
    modules: list[nn.Module] = [module for module in network.modules() if isinstance(module, ImageEncoder)]
    modules += [*getattr(network.features_extractor, "bottlenecks", ()), *list(network.q_net)[:-1]]
    return [parameter for module in modules for parameter in module.parameters()]


def working_cast(source: Tensor, dtype: torch.dtype) -> nn.Parameter:
    # A CPU's convolution would move the channels last on every call.
    layout = torch.channels_last if source.ndim == 4 and source.is_cpu else torch.preserve_format
    return nn.Parameter(source.detach().to(dtype, memory_format=layout), source.requires_grad)


class WorkingCopy:
    """``network`` computes as ``master`` does, but in ``dtype``. In float32 the two are one object."""

    def __init__(self, master: QNetwork, dtype: torch.dtype) -> None:
        self.master = self.network = master
        self.parameters = list(master.parameters())
        self._sources = [] if dtype == torch.float32 else reducible_parameters(master)
        self._casts = [working_cast(source, dtype) for source in self._sources]
        working = {id(tensor): tensor for tensor in (*self.parameters, *master.buffers())}
        working |= {id(source): cast for source, cast in zip(self._sources, self._casts, strict=True)}
        if self._casts:
            self.network = copy.deepcopy(master, dict(working))
        self._arrays = [source.detach().numpy() for source in self._sources if source.is_cpu]
        self._places, self._seen = self._find_places(), self._fingerprint()

    def refresh(self) -> None:
        """Catch up with a change to the master's weights."""
        if self._casts:
            with torch.no_grad():
                torch._foreach_copy_(self._casts, self._sources)  # type: ignore[arg-type]
            self._seen = self._fingerprint()

    def refresh_if_written(self) -> None:
        if self._casts and self._seen != self._fingerprint():
            self.refresh()

    def is_stale(self) -> bool:
        """Whether the master's weights were moved or frozen."""
        return self._places != self._find_places()

    def _find_places(self) -> list[tuple[int, bool]]:
        return [(parameter.data_ptr(), parameter.requires_grad) for parameter in self.parameters]

    def _fingerprint(self) -> list[Any]:
        probes = [array.flat[:: array.size // N_PROBES + 1].tobytes() for array in self._arrays]
        return [probes, [source._version for source in self._sources]]
