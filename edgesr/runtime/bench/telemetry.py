"""What a Jetson says about itself, read from its files. Whatever cannot be read is None."""

import re
import threading
from pathlib import Path
from typing import Any, Dict, List, Optional

from ..common import machine
from ..common.machine import board_name, find_in, megabytes, read_text

TOTAL_RAILS = ("POM_5V_IN", "VDD_IN")
SAMPLE_SECONDS = 0.05
GPU_DEVICE = re.compile(r"\.(gpu|ga10b|gv11b|gp10b)$|^gpu-gpc-0$")  # The last is Thor's.


def _number(path: Path, divisor: float = 1) -> Optional[float]:
    try:
        return int(read_text(path) or "") / divisor
    except ValueError:
        return None


def l4t_release() -> Optional[str]:
    """Such as "32.7.1"."""
    major = find_in(r"R(\d+) \(release\)", "etc/nv_tegra_release")
    revision = find_in(r"REVISION: (\d+\.\d+)", "etc/nv_tegra_release")
    return f"{major}.{revision}" if major and revision else None


def power_mode() -> Optional[str]:
    """The nvpmodel mode by name: its numbers mean different things on different boards."""
    number = find_in(r"pmode:0*(\d+)", "var/lib/nvpmodel/status")
    return number and find_in(rf"< *POWER_MODEL +ID={number} +NAME=([^\s>]+)", "etc/nvpmodel.conf")


def power_mode_number(name: str) -> Optional[str]:
    return find_in(rf"< *POWER_MODEL +ID=(\d+) +NAME={name}[\s>]", "etc/nvpmodel.conf")


def clocks() -> Dict[str, Any]:
    """`pinned` is true when the GPU may not slow down, as after jetson_clocks."""
    folders = sorted(machine.ROOT.glob("sys/class/devfreq/*"))
    gpu = next((folder for folder in folders if GPU_DEVICE.search(folder.name)), machine.ROOT)
    now, low, high = (_number(gpu / f"{which}_freq", 1e6) for which in ("cur", "min", "max"))
    return {
        "gpu_mhz": now,
        "gpu_max_mhz": high,
        "cpu_mhz": _number(
            machine.ROOT / "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", 1e3
        ),
        "pinned": low == high if high else None,
    }


def temperatures_c() -> Dict[str, float]:
    readings = {}
    for zone in sorted(machine.ROOT.glob("sys/devices/virtual/thermal/thermal_zone*")):
        name, degrees = read_text(zone / "type"), _number(zone / "temp", 1e3)
        # The power chip always says 100, and a zone that is switched off says -256.
        if name and "PMIC" not in name and degrees is not None and degrees > -100:
            readings[name] = degrees
    return readings


def watts() -> Optional[float]:
    """The whole module's draw: its input rail, or the sum of the rails if it has none."""
    rails = {}
    for label in machine.ROOT.glob(
        "sys/bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_*"
    ):  # JetPack 4
        rails[read_text(label)] = _number(label.with_name(f"in_power{label.name[-1]}_input"), 1e3)
    for label in machine.ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
        volts = _number(label.with_name(f"in{label.name[2]}_input"), 1e3)
        amps = _number(label.with_name(f"curr{label.name[2]}_input"), 1e3)
        rails[read_text(label)] = None if volts is None or amps is None else volts * amps
    known = {name: draw for name, draw in rails.items() if draw is not None and name != "NC"}
    total = [known[name] for name in TOTAL_RAILS if name in known]
    return total[0] if total else sum(known.values()) if known else None


def peak_memory_mb() -> Optional[float]:
    """This process's highest resident memory, which leaves out what the GPU holds."""
    return megabytes("VmHWM", "proc/self/status")


def board_memory_used_mb() -> Optional[float]:
    """Of the whole board, so including the GPU's share."""
    total, free = (megabytes(key, "proc/meminfo") for key in ("MemTotal", "MemAvailable"))
    return None if total is None or free is None else round(total - free, 1)


def describe_board() -> Optional[Dict[str, Any]]:
    name = board_name()
    if name is None:
        return None
    return {
        "name": name,
        "l4t": l4t_release(),
        "power_mode": power_mode(),
        "clocks": clocks(),
        "temperatures_c": temperatures_c(),
        "memory_mb": megabytes("MemTotal", "proc/meminfo"),
        "memory_used_mb": board_memory_used_mb(),
    }


class PowerMeter:
    """Samples a Jetson's draw in the background for as long as the `with` block lasts."""

    def __init__(self) -> None:
        self._samples: List[float] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    @property
    def mean_watts(self) -> Optional[float]:
        return sum(self._samples) / len(self._samples) if self._samples else None

    def _sample(self) -> None:
        for draw in iter(watts, None):
            self._samples.append(draw)
            if self._stop.wait(SAMPLE_SECONDS):
                return

    def __enter__(self) -> "PowerMeter":
        self._thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stop.set()
        self._thread.join()
