"""The releases of PyTorch that Partita is tested with: these two, and those between."""

OLDEST = "2.11"
NEWEST = "2.16"


def release(version: str) -> tuple[int, ...]:
    """(2, 13) for "2.13.1+cu130"."""
    return tuple(map(int, version.split(".")[:2]))
