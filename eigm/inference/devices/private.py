"""The one call that JAX does not offer publicly."""

from functools import cache
from typing import Any

from jaxlib import xla_client


@cache
def cpu_devices(count: int = 1, asynchronous: bool = True) -> list[Any]:
    """Devices of a CPU client of our own. For JAX's client both are global settings, fixed at its first use."""
    client: Any = xla_client.make_cpu_client(asynchronous=asynchronous, num_devices=count)
    return client.devices()
