"""The sizes past which a cube is refused."""

from fieldlink.errors import InputError

MAX_FILES = 100_000
MAX_STAC_ITEMS = 5_000
MAX_DATES = 2_000
MAX_STEPS = 400
MAX_BANDS = 64
MAX_SIDE_PIXELS = 500_000


def check_limit(limit: int, count: int, what: str, where: str, mend: str) -> None:
    if count > limit:
        raise InputError(f"{where}: {count:,} {what} is past the limit of {limit:,}. {mend}")
