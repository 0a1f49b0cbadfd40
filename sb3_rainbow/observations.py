"""Helpers that treat an array and a Dict of arrays alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

FLOAT32_MAX = float(np.finfo(np.float32).max)


def map_parts(function: Callable[[Any], Any], observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: function(part) for key, part in observations.items()}
    return function(observations)


def parts_of(observations: Any) -> list[Any]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def has_images(space: spaces.Space) -> bool:
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return any(is_image_space(part, normalized_image=True) for part in parts)


def require_finite(values: Any, what: str, step: int | None = None) -> None:
    """Raise an error that names a NaN or an infinity in observations or rewards."""
    if isinstance(values, dict):
        for key, part in values.items():
            require_finite(part, f"{what} {key!r}", step)
        return
    values = np.asarray(values)
    # A sum of squares is the cheapest proof that all is well.
    if values.dtype.kind != "f" or float(np.vdot(values, values)) <= FLOAT32_MAX:
        return
    # Networks compute in float32, where a larger float64 is infinite.
    for bad in values[~(np.abs(values.astype(np.float64)) <= FLOAT32_MAX)]:
        where = "" if step is None else f" at step {step}. It was not stored or learned from"
        raise ValueError(f"The {what} is NaN or infinite ({bad}){where}")
