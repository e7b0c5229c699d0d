"""How the commands compile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


@contextmanager
def compiling_for_one_run() -> Iterator[None]:
    """Compile quickly, and keep the code in `EIGM_CACHE_DIR` or the user's cache folder. Empty keeps none."""
    from eigm.inference.devices import code_cache
    from eigm.inference.devices.work import working_on

    folder = os.environ.get("EIGM_CACHE_DIR", platformdirs.user_cache_dir("eigm"))
    code_cache.folder = Path(folder) if folder else None
    with working_on(once=True):
        yield
