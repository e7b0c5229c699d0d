import os
import signal
from pathlib import Path

import jax
import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"

# Compilation is most of the suite's time, so compiled code is kept between runs and shared with the commands.
CACHE = ROOT / ".pytest_cache" / f"jax-{jax.__version__}"
jax.config.update("jax_compilation_cache_dir", str(CACHE))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"  # for the commands too
os.environ["EIGM_CACHE_DIR"] = str(CACHE.with_name("commands"))

# For tests that give a fit new labels, or a reader repeated rows, on purpose.
new_labels = pytest.mark.filterwarnings("ignore:.* new to the fit:eigm.DataWarning")
repeated_rows = pytest.mark.filterwarnings("ignore:merged .* rows:eigm.DataWarning")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The path of a public data set. The test is skipped where those are absent."""

    def path(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not available")
        return DATA / name

    return path


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A run in the background inherits deafness to Ctrl-C, and a test that presses it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
