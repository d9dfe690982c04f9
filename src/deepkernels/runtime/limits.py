"""The largest inputs that the package accepts. All are far above real use."""

from deepkernels.runtime.errors import InputError

ROWS = 20_000_000
COLUMNS = 50_000
CLASSES = 2_000
PIXELS = 150_000_000
MODEL_BYTES = 32 * 10**9


def check(count: int, limit: int, what: str, way_out: str = "") -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is past the limit of {limit:,}. {way_out}".strip())
