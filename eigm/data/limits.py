"""How much eigm agrees to read. Each limit is far above real use, and is checked before memory is spent."""

from eigm.errors import DataError

MOST_ANSWERS = 500_000_000
MOST_BYTES = 32 << 30  # one file, decompressed
MOST_ROW_BYTES = 4 << 20
MOST_SHEET_CELLS = 100_000_000  # a sheet is held as a full rectangle, empty cells included
# Real logs shrink 5 to 30 times. Past SMALL_BYTES, a file that unpacks to far more than that is refused.
SMALL_BYTES = 128 << 20
MOST_EXPANSION = 200
PARQUET_ALLOWANCE = 10  # Parquet also stores each distinct label once, so it may expand this much further


def check_answers(count: int) -> None:
    if count > MOST_ANSWERS:
        raise DataError(f"there are more than {MOST_ANSWERS:,} answers, which is the limit for one log")


def check_size(size: int, stored: int) -> None:
    """Refuse data that takes `size` bytes once unpacked from `stored` bytes."""
    if size > MOST_BYTES:
        raise DataError(f"it holds more than {MOST_BYTES:,} bytes, which is the limit for one file")
    if size > max(SMALL_BYTES, MOST_EXPANSION * stored):
        raise DataError(
            f"it unpacks to more than {MOST_EXPANSION} times its size, too much for a large file; "
            "if it is a real log, unpack it or save it as CSV"
        )
