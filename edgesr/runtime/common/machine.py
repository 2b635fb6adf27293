"""Reading the files in which a Linux machine describes itself. What cannot be read is None."""

import re
from pathlib import Path
from typing import Optional

ROOT = Path("/")


def read_text(path: Path) -> Optional[str]:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except (OSError, TypeError):  # A sleeping sensor answers EAGAIN, which reads as None.
        return None


def find_in(pattern: str, path: str) -> Optional[str]:
    match = re.search(pattern, read_text(ROOT / path) or "")
    return match.expand(r"\1") if match else None


def board_name() -> Optional[str]:
    """Such as "NVIDIA Jetson Nano Developer Kit". None on anything but a Jetson."""
    return find_in(r"(.*(?:Jetson|NVIDIA).*)", "proc/device-tree/model")


def megabytes(key: str, path: str) -> Optional[float]:
    """An entry of a file laid out like /proc/meminfo."""
    kibibytes = find_in(rf"{key}:\s+(\d+) kB", path)
    return round(int(kibibytes) * 1024 / 1e6, 1) if kibibytes else None
