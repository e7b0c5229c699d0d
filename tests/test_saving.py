import json
import zipfile

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigm
from eigm.contract.settings import decode_setting, encode_setting
from eigm.results import archive
from tests.variants import sample_log


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.eigm"
    eigm.EloGrowth().fit(sample_log()).save(path)
    return path


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(saved, where, flip, cut):
    raw = bytearray(saved.read_bytes())
    raw[int(where * len(raw))] ^= flip
    damaged = saved.with_name("damaged.eigm")
    damaged.write_bytes(raw[: int(where * len(raw))] if cut else raw)
    try:
        loaded = eigm.load(damaged)
    except eigm.DataError:
        return
    assert not cut
    assert loaded.trace(sample_log()).equals(eigm.load(saved).trace(sample_log()))


def rewritten(saved, path, change):
    with np.load(saved) as entries:
        arrays = dict(entries)
    header = json.loads(arrays["eigm"].tobytes())
    change(header, arrays)
    with open(path, "wb") as stream:
        np.savez(stream, **arrays | {"eigm": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: header.update(version=99), "newer eigm"),
        (lambda header, arrays: arrays["draws:mean"].fill(0), "checksum"),
        (lambda header, arrays: arrays.update({"draws:mean": np.array([{}])}), "damaged"),
    ],
    ids=["newer", "edited", "pickled"],
)
def test_the_cause_is_named(saved, tmp_path, change, message):
    with pytest.raises(eigm.DataError, match=message):
        eigm.load(rewritten(saved, tmp_path / "changed.eigm", change))


def test_a_file_past_the_limit_is_refused_before_it_is_unpacked(saved, monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES", 1000)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("unpacked"))
    with pytest.raises(eigm.DataError, match="limit"):
        eigm.load(saved)


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    def fail(stream, **_):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    fit, before, files = eigm.load(saved), saved.read_bytes(), set(saved.parent.iterdir())
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="No space"):
        fit.save(saved)
    assert saved.read_bytes() == before
    assert set(saved.parent.iterdir()) == files


@pytest.mark.parametrize(
    "prior",
    [dist.Beta(2, 5), dist.HalfNormal(0.5), dist.LogNormal(0, 1), dist.TruncatedNormal(0.2, 1, low=0.0)],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_is_saved_as_a_name_and_numbers(prior):
    again = decode_setting(json.loads(json.dumps(encode_setting(prior))))
    assert float(again.log_prob(0.3)) == pytest.approx(float(prior.log_prob(0.3)))
