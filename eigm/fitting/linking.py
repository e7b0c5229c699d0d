"""Whether a log's items put all its learners on one scale."""

import numpy as np

from eigm.data.responses import Responses
from eigm.errors import listed

FEWEST_IN_GROUP = 3  # a stray learner or two on items of their own are no second form


def unlinked_warning(log: Responses) -> dict[str, str]:
    """For a model that estimates abilities and difficulties together. Known difficulties link whoever met them."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and most fits never come here

    if log.item is None or log.processes.count > 1:
        return {}
    learners, item = len(log.learner), log.item.codes
    if log.difficulty is not None:
        known = log.item.counts(~np.isnan(log.difficulty)) > 0
        item = np.where(known[item], known.argmax(), item)
    size = learners + len(log.item)
    edges = np.ones(log.size, bool), learners + item, np.pad(log.starts, (0, len(log.item)), "edge")
    group = csgraph.connected_components(csr_array(edges, (size, size)))[1][:learners]
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    large = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= FEWEST_IN_GROUP)]
    if len(large) < 2:
        return {}
    groups = listed((f"{sizes[at]:,} with {log.learner.names[first[at]]!r}" for at in large), 3)
    return {
        "unlinked": f"{len(large):,} groups of learners share no item ({groups}), so their abilities cannot be "
        "compared: a stronger group and easier items look the same. Give them some items in common, or known "
        "difficulties (difficulties=, --difficulties)"
    }
