"""Compiled code on disk, for the commands' next run.

JAX's own cache names code by its traced form, and tracing is half of a short command. Here the name comes from
the call alone, together with everything else that could change the code.
"""

import hashlib
import io
import os
import pickle
import sys
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding
from jaxlib import xla_client

MOST_BYTES = 256 << 20
SUFFIX = ".compiled"  # no other file in the folder is ever removed
LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "optax", "scipy")

folder: Path | None = None  # the library leaves it unset


class _Describer(pickle.Pickler):
    """Writes all that a call's signature holds, to be hashed and never read."""

    fast = True  # so that equal objects are written alike, whether or not they are one object

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, jax.Device):
            return thing.platform, thing.id
        if isinstance(thing, Mesh):
            return thing.axis_names, *thing.devices.flat
        if isinstance(thing, NamedSharding):
            return thing.mesh, str(thing.spec)
        if isinstance(thing, jax.core.ShapedArray):
            return repr(thing)
        return None


@cache
def _installation(platform: str) -> bytes:
    """eigm's source, its libraries, and the processor, since machines may share a home folder."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    devices = jax.local_devices(backend=platform)
    facts = (
        sys.version,
        [version(name) for name in LIBRARIES],
        sorted(pair for pair in os.environ.items() if pair[0].startswith(("JAX_", "XLA_"))),
        devices[0].client.platform_version,
        xla_client.get_topology_for_devices(devices).fingerprint(),
    )
    return hashlib.sha256(b"".join(sources) + repr(facts).encode()).digest()


def path_for(signature: Any, platform: str) -> Path | None:
    # Code that came from JAX's cache is saved without its kernels, so where a user has set that up, it alone is used.
    if folder is None or jax.config.values["jax_compilation_cache_dir"]:
        return None
    described = io.BytesIO()
    _Describer(described).dump(signature)
    return folder / (hashlib.sha256(_installation(platform) + described.getvalue()).hexdigest() + SUFFIX)


def read(path: Path) -> bytes | None:
    """What `load` takes, unless it is missing or damaged. The compression carries a checksum."""
    try:
        os.utime(path)
        return zlib.decompress(path.read_bytes())
    except (OSError, zlib.error):
        return None


def load(content: bytes, numbers: list[Any], devices: list[Any]) -> jax.stages.Compiled:
    """The code for a call with these arguments. Their structure is not saved, since it may hold devices."""
    (code, results), arguments = pickle.loads(content), jax.tree.structure((tuple(numbers), {}))
    return serialize_executable.deserialize_and_load(code, arguments, results, devices[0].client, devices)


def save(path: Path, code: jax.stages.Compiled) -> None:
    """Keep the code, and drop what has gone unused the longest."""
    content = zlib.compress(pickle.dumps(serialize_executable.serialize(code)[::2]), 1)
    # The folder may be full or closed, or another run may be tidying it. The cache only saves time.
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=SUFFIX, delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
        kept = {each: each.stat() for each in path.parent.glob(f"*{SUFFIX}")}
        room = MOST_BYTES
        for each in sorted(kept, key=lambda each: -kept[each].st_mtime):
            room -= kept[each].st_size
            if room < 0:
                each.unlink()
