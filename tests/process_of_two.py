"""One of two processes that fit logs together: `python -m tests.process_of_two PORT INDEX FOLDER CASE...`."""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxlib import _jax

import eigm
from eigm.data.simulate import growth, mastery


def growth_log():
    """Learners leave, and only some of the last earn partial credit or outlast the curve."""
    frame = growth(90, 60, dropout=0.12, seed=1)
    return frame.assign(correct=frame["correct"].mask((frame.index > 1400) & (frame.index % 7 == 0), 0.5))


def mastery_log():
    """The first learners lack a skill and its items, and the last have a level of their own in `room`."""
    frame = mastery(120, 3, 8, items=4, seed=1).assign(
        room=lambda frame: np.where(frame.index < 2000, "a", "b")
    )
    return frame[(frame["skill"] != "S2") | (frame["learner"] > "L060")]


CASES = {
    "elo-growth": (eigm.EloGrowth(k=None), "map", growth_log),
    "glmm": (eigm.GLMM(), "map", growth_log),
    "bkt": (eigm.BKT(), "map", mastery_log),
    "kt-irt": (eigm.KTIRT(features={"emission": ["room", "successes"]}), "map", mastery_log),
    "kt-irt-rich": (eigm.KTIRT.rich(), "map", mastery_log),
}


def own_part(frame, index):
    """Two fifths of the learners for process 0, and the rest for process 1."""
    learners = frame["learner"].unique()
    return frame[frame["learner"].isin(learners[: len(learners) * 2 // 5]) == (index == 0)]


def batch_of_logs(folder):
    return {"a": growth(30, 12), "absent": folder / "absent.csv", "b": growth(31, 12), "c": growth(29, 12)}


def refusals(index, folder):
    frame = growth_log()
    own = own_part(frame, index)
    blank = own.assign(difficulty=own["difficulty"].mask(own.index == frame.index[-1]))
    attempts = {
        "missing file": lambda: eigm.shard(folder / "absent.csv" if index else own),
        "shared learner": lambda: eigm.shard(own if index else frame),
        "missing column": lambda: eigm.shard(own.drop(columns=["item"] * index)),
        "blank difficulty": lambda: eigm.EloGrowth().fit(eigm.shard(blank)),
        "other settings": lambda: eigm.EloGrowth(k=0.3 + index).fit(eigm.shard(own)),
        "other model": lambda: eigm.Glicko().fit(eigm.shard(own)),
        "sampling": lambda: eigm.BKT().fit(eigm.shard(own), "nuts"),
    }
    messages = {}
    for name, attempt in attempts.items():
        try:
            attempt()
        except (ValueError, OSError, RuntimeError) as error:
            messages[name] = str(error)
    return messages


def main(port, index, folder, *cases):
    index, folder, address = int(index), Path(folder), f"127.0.0.1:{port}"
    # Gloo would listen on the machine's public address.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    (folder / f"refusals-{index}.json").write_text(json.dumps(refusals(index, folder)))
    if index == 1:  # a plain fit waits for no other process
        eigm.EloGrowth().fit(growth_log()).save(folder / "plain.eigm")
    batch = eigm.fit_many(eigm.EloGrowth(), batch_of_logs(folder), distributed=True)
    (folder / f"batch-{index}.txt").write_text(repr(batch.pop("absent")))
    for key, fit in batch.items():
        fit.save(folder / f"batch-{key}-{index}.eigm")
    for case in cases:
        model, method, log = CASES[case]
        own_part(log(), index).to_csv(path := folder / f"{case}-{index}.csv", index=False)
        model.fit(eigm.shard(path), method).save(folder / f"{case}-{index}.eigm")


if __name__ == "__main__":
    main(*sys.argv[1:])
