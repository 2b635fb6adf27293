"""Comparing the versions of libraries."""

import re
from typing import List


def is_older(version: str, than: str) -> bool:
    """By the first two numbers, so that "8.2.1.8" is not older than "8.2"."""
    return _numbers(version) < _numbers(than)


def _numbers(version: str) -> List[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", version)[:2]]
