"""Updates a second through a store of a thousand learners, and of a million or the number given."""

import multiprocessing
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sql

import eigm
from tests import postgres

SECONDS, WORKERS, AT_ONCE = 5, 4, 50_000
MODELS = {"BKT": eigm.BKT(), "KTIRT": eigm.KTIRT()}


def work(path, url, learners, seed, barrier):
    """The durations of updates to learners picked at random."""
    tracker, rng, durations = eigm.load(path).tracker(store=url), np.random.default_rng(seed), []
    items = tracker.fit.params["items"].index
    barrier.wait()
    end = time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end:
        item, answer_id = rng.choice(items), f"{began}"
        tracker.update(str(rng.integers(learners)), int(rng.integers(2)), item=item, answer_id=answer_id)
        durations.append(time.perf_counter() - began)
    return durations


def timed(path, url, learners, workers):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(workers) as pool:
        barrier = manager.Barrier(workers)
        durations = np.concatenate(
            pool.starmap(work, [(path, url, learners, n, barrier) for n in range(workers)])
        )
    return len(durations) / SECONDS, *(1000 * np.quantile(durations, [0.5, 0.99]))


def fill(tracker, learners):
    items = tracker.fit.params["items"].index
    for first in range(0, learners, AT_ONCE):
        numbers = np.arange(first, min(first + AT_ONCE, learners))
        tracker.update(
            pd.DataFrame({"learner": numbers, "correct": numbers % 2, "item": items[numbers % len(items)]})
        )


def gigabytes(url):
    if url.startswith("sqlite"):
        return Path(sql.make_url(url).database).stat().st_size / 1e9
    with sql.create_engine(url, poolclass=sql.NullPool).connect() as connection:
        return connection.scalar(sql.text("SELECT pg_database_size(current_database())")) / 1e9


def main():
    most = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print(
        "model database learners | a second, median ms, 99th percentile: 1 process | 4 processes | GB, s to fill"
    )
    for name in sys.argv[2:] or MODELS:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            fit = MODELS[name].fit(eigm.simulate.mastery(200)[["learner", "skill", "item", "correct"]])
            fit.save(path := folder / "fit.eigm")
            urls = {"SQLite": f"sqlite:///{folder / 'store.db'}"}
            if postgres.is_installed():
                urls["PostgreSQL"] = postgres.url(stack.enter_context(postgres.server()), "store")
            for database, url in urls.items():
                for learners in (1000, most):
                    began = time.perf_counter()
                    fill(fit.tracker(store=url), learners)
                    cost = f"{gigabytes(url):.2f} {time.perf_counter() - began:.0f}"
                    rates = (
                        "{:.0f} {:.2f} {:.1f}".format(*timed(path, url, learners, n)) for n in (1, WORKERS)
                    )
                    print(f"{name} {database} {learners:,}", *rates, cost, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
