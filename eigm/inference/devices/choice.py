"""Choosing where, and in what precision, to compute."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np


def computing_on(device: Any) -> AbstractContextManager[Any]:
    """A context for "cpu", "gpu" or one of `jax.devices()`. `None` leaves the choice to JAX."""
    if device is None:
        return nullcontext()
    if isinstance(device, jax.Device):
        return jax.default_device(device)
    if not isinstance(device, str) or device.lower() not in ("cpu", "gpu"):
        raise ValueError(f"device is 'cpu', 'gpu' or one of jax.devices(), not {device!r}")
    try:
        jax.local_devices(backend=device.lower())
    except RuntimeError as error:
        advice = "; an NVIDIA GPU needs its driver and eigm's `cuda` extra" * (device.lower() == "gpu")
        raise ValueError(f"device is {device!r}, but JAX finds no {device.upper()}{advice}") from error
    return jax.default_device(device.lower())


def dtype_name(dtype: Any) -> str:
    for known in (np.float64, np.float32):
        if dtype in (known.__name__, known):
            return known.__name__
    raise ValueError(f"dtype is 'float64' or 'float32', not {dtype!r}")
