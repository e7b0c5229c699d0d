"""Whether this process was forked from one that had started JAX, whose threads a fork leaves behind.

This file must not import JAX: `import eigm` loads it, to see forks that come before any other use of eigm.
"""

import os
import sys

WAY_OUT = (
    "this process was forked after JAX had started, and JAX would hang here. A tracker that was made before the fork "
    'goes on working. For anything else, start workers with multiprocessing.get_context("spawn"), or fit and make '
    "trackers only after the fork (for gunicorn, leave out --preload)"
)

_jax_is_stranded = False


def jax_is_stranded() -> bool:
    return _jax_is_stranded


def _note_fork() -> None:
    global _jax_is_stranded
    own = sys.modules.get("eigm.inference.devices.private")
    bridge = sys.modules.get("jax._src.xla_bridge")
    _jax_is_stranded |= bool(
        (own and own.cpu_devices.cache_info().currsize) or (bridge and bridge.backends_are_initialized())
    )
    if own:
        own.cpu_devices.cache_clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_note_fork)
