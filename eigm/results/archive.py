"""The saved format: one `.npz` of plain arrays, with a JSON entry that says what they are. No pickle."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eigm.data.write.replacing import replacing
from eigm.errors import DataError

FORMAT_VERSION = 2
HEADER = "eigm"
STRAY = "allow_pickle"  # files saved under NumPy 2.1 hold this array, which is no part of them
MOST_BYTES = 16 << 30


class Saved(NamedTuple):
    version: int
    kind: str
    content: Any  # JSON
    arrays: dict[str, np.ndarray]


def check_version(version: int, what: object) -> None:
    if version > FORMAT_VERSION:
        raise DataError(
            f"{what} was saved by a newer eigm (format {version}; this one reads up to {FORMAT_VERSION}): upgrade eigm"
        )


def digest(content: Any, arrays: Mapping[str, np.ndarray]) -> str:
    """A hash of everything saved. It shows damage, and tells one fit from another."""
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        total.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        total.update(np.ascontiguousarray(arrays[name]).reshape(-1).data)
    return total.hexdigest()


def write(path: str | os.PathLike[str], kind: str, content: Any, arrays: Mapping[str, np.ndarray]) -> None:
    if sum(array.nbytes for array in arrays.values()) > MOST_BYTES:
        raise DataError(f"this {kind} is larger than the limit of {MOST_BYTES >> 30} GiB for a saved file")
    header = {"version": FORMAT_VERSION, "kind": kind, "content": content, "digest": digest(content, arrays)}
    entries: dict[str, Any] = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    with replacing(path) as stream:
        np.savez(stream, **entries)


def read(path: str | os.PathLike[str]) -> Saved:
    try:
        stream = open(path, "rb")  # noqa: SIM115 - closed below, where other errors mean damage
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise DataError(f"{path} unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
            header = json.loads(_array(archive, HEADER).tobytes())
            check_version(header["version"], path)
            names = {name.removesuffix(".npy") for name in archive.namelist()} - {HEADER, STRAY}
            arrays = {name: _array(archive, name) for name in names}
            if digest(header["content"], arrays) != header["digest"]:
                raise DataError(f"{path} is damaged: its contents do not match their checksum")
            return Saved(header["version"], header["kind"], header["content"], arrays)
    except DataError:
        raise
    except Exception as error:  # a broken archive fails in many ways, all of which mean the same to a user
        raise DataError(f"{path} is damaged, or was not saved by eigm") from error


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        return np.lib.format.read_array(entry, allow_pickle=False)
