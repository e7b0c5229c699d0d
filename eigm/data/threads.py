"""Work on several long columns at once. NumPy and Arrow release the interpreter's lock."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

FEWEST_ROWS = 200_000  # below this, starting threads costs more than it saves


def each_column(work: Callable[[str, Any], Any], columns: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """`work(name, column)` by name. Of several errors, the first column's is raised."""
    if rows < FEWEST_ROWS:
        return {name: work(name, column) for name, column in columns.items()}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        done = dict(zip(columns, pool.map(work, columns, columns.values()), strict=True))
    pa.default_memory_pool().release_unused()  # Arrow would keep what it worked in
    return done
