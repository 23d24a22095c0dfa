"""What the works on a real GPU have in common."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent

# A work runs once in an empty folder, and yields a title with the unit in it for each figure.
Figures = Iterator[tuple[str, float]]


def compile_cuda(source: Path) -> str:
    subprocess.run(["nvcc", "-arch=native", "-O2", "-o", source.stem, source], check=True)
    return f"./{source.stem}"
