"""How the commands compile."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 256 << 20


@contextmanager
def compiling_for_one_run() -> Iterator[None]:
    """Compile quickly, and have JAX keep the code in `EIGM_CACHE_DIR` or the user's cache folder. Empty keeps none."""
    import jax

    from eigm.inference.devices.work import working_on

    folder = os.environ.get("EIGM_CACHE_DIR", platformdirs.user_cache_dir("eigm"))
    # The cache only saves time, so a folder that is closed, full or damaged is no reason to stop or to warn.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        with suppress(OSError):
            Path(folder).mkdir(0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with working_on(once=True):
        yield
