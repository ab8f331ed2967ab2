"""Third parties' test vectors, which are not ours to ship."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("TEST_VECTORS") or Path(__file__).parents[3] / "shared/vectors")


def vector(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"{name} is absent: set TEST_VECTORS to the folder that holds it")
    return (FOLDER / name).read_text()
