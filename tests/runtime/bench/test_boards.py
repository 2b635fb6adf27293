import pytest

from edgesr.runtime.bench.boards import this_board
from tests.runtime.machines import NANO, ORIN, THOR


@pytest.mark.parametrize(
    ("files", "target"),
    [
        (NANO, "jetson-nano"),
        (ORIN, "orin-nano"),
        ({**ORIN, "proc/device-tree/model": "NVIDIA Orin Nano Developer Kit\0"}, "orin-nano"),
        ({**ORIN, "proc/meminfo": "MemTotal:  3600000 kB\n"}, None),
        (THOR, None),
        ({}, None),
    ],
)
def test_a_board_is_known_by_its_name_and_memory(board, files, target):
    board(files)
    assert this_board() == target
