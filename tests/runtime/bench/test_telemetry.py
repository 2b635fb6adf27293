from edgesr.runtime.bench import telemetry
from tests.runtime.machines import HWMON, NANO, ORIN, THOR


def test_a_nano(board):
    board(NANO)
    assert telemetry.watts() == 6.5
    assert telemetry.describe_board() == {
        "name": "NVIDIA Jetson Nano Developer Kit",
        "l4t": "32.7.1",
        "power_mode": "MAXN",
        "clocks": {"gpu_mhz": 921.6, "gpu_max_mhz": 921.6, "cpu_mhz": 1479, "pinned": False},
        "temperatures_c": {"GPU-therm": 41.5},
        "memory_mb": 4096,
        "memory_used_mb": 1024,
    }


def test_an_orin_nano(board):
    board(ORIN)
    described = telemetry.describe_board()
    assert telemetry.watts() == 8
    assert (described["power_mode"], described["temperatures_c"]) == ("25W", {})
    assert (described["clocks"]["gpu_mhz"], described["clocks"]["pinned"]) == (918, True)


def test_thor_s_gpu_clock_is_found(board):
    board(THOR)
    assert telemetry.clocks()["gpu_mhz"] == 1575


def test_rails_add_up_where_there_is_no_total(board):
    board({**ORIN, f"{HWMON}/in1_label": "VDD_GPU_SOC"})
    assert telemetry.watts() == 9.5


def test_another_computer_reports_nothing(board):
    board({"proc/device-tree/model": "Raspberry Pi 5 Model B\0"})
    with telemetry.PowerMeter() as meter:
        assert telemetry.describe_board() is None
    assert meter.mean_watts is None
