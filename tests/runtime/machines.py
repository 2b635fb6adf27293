"""Fixtures that turn this machine into another: a GPU with TensorRT, or a Jetson's files."""

import shutil
import sys

import pytest

from edgesr.runtime.backends.tensorrt import backend as trt
from edgesr.runtime.backends.tensorrt import gpu as gpu_module
from edgesr.runtime.backends.tensorrt import replay
from tests.runtime.doubles import make_modules

NANO = {
    "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
    "proc/meminfo": "MemTotal:  4000000 kB\nMemFree: 1 kB\nMemAvailable:  3000000 kB\n",
    "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref\n",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=1 NAME=5W >\n",
    "var/lib/nvpmodel/status": "pmode:0000 fmode:fanNull",
    "sys/class/devfreq/57000000.gpu/cur_freq": "921600000\n",
    "sys/class/devfreq/57000000.gpu/min_freq": "76800000\n",
    "sys/class/devfreq/57000000.gpu/max_freq": "921600000\n",
    "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "1479000\n",
    "sys/devices/virtual/thermal/thermal_zone0/type": "GPU-therm\n",
    "sys/devices/virtual/thermal/thermal_zone0/temp": "41500\n",
    "sys/devices/virtual/thermal/thermal_zone1/type": "PMIC-Die\n",
    "sys/devices/virtual/thermal/thermal_zone1/temp": "100000\n",
    "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/rail_name_0": "POM_5V_IN\n",
    "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/in_power0_input": "6500\n",
    "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/rail_name_1": "POM_5V_GPU\n",
    "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/in_power1_input": "3000\n",
}
HWMON = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
ORIN = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.4, GCID: 41062509, BOARD: generic\n",
    "proc/meminfo": "MemTotal:  7800000 kB\nMemAvailable:  6000000 kB\n",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=1 NAME=25W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n",
    "var/lib/nvpmodel/status": "pmode:0001",
    "sys/class/devfreq/15340000.vic/cur_freq": "115200000\n",
    **{f"sys/class/devfreq/17000000.gpu/{f}_freq": "918000000\n" for f in ("cur", "min", "max")},
    "sys/devices/virtual/thermal/thermal_zone0/type": "cv0-thermal\n",
    "sys/devices/virtual/thermal/thermal_zone0/temp": "-256000\n",
    "sys/devices/virtual/thermal/thermal_zone1/type": "unreadable\n",
    f"{HWMON}/in1_label": "VDD_IN\n",
    f"{HWMON}/in1_input": "5000\n",
    f"{HWMON}/curr1_input": "1600\n",
    f"{HWMON}/in2_label": "VDD_SOC\n",
    f"{HWMON}/in2_input": "5000\n",
    f"{HWMON}/curr2_input": "300\n",
}
THOR = {
    "proc/device-tree/model": "NVIDIA Jetson AGX Thor Developer Kit\0",
    "sys/class/devfreq/gpu-gpc-0/cur_freq": "1575000000\n",
    "sys/class/devfreq/gpu-nvd-0/cur_freq": "315000000\n",
}


@pytest.fixture
def board(tmp_path, monkeypatch):
    """Call it with a board's files, such as NANO."""

    def become(files):
        for name, text in files.items():
            path = tmp_path / "root" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        monkeypatch.setattr("edgesr.runtime.common.machine.ROOT", tmp_path / "root")

    return become


@pytest.fixture
def gpu(monkeypatch):
    """Call it with a TensorRT version; returns the Machine. Afterwards nothing may be left held."""
    if not shutil.which("g++"):
        pytest.skip("g++ is needed to run the CUDA kernels on the CPU")
    machines = []

    def install(version="8.2.1.8"):
        machine, modules = make_modules(version)
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        for module in (trt, gpu_module):
            monkeypatch.setattr(module, "find_nvcc", lambda: "nvcc")
        cuda = (10, 2) if version.startswith("8.2") else (12, 6)
        monkeypatch.setattr(replay, "load_driver", lambda: machine.driver(cuda))
        machines.append(machine)
        return machine

    yield install
    for machine in machines:
        assert not (machine.memory or machine.pushed or machine.graphs or machine.violations)
        assert machine.retained <= 1  # The process's one context.


@pytest.fixture
def no_tensorrt(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
