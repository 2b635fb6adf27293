"""What is missing or mismatched on this machine, and the fix for each.

It must work where little else does, so everything is imported inside the check that needs it.
"""

import importlib
import platform
import re
import sys
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Optional

from ..common.errors import EdgesrError
from ..common.versions import is_older
from . import telemetry
from .boards import BOARDS, this_board

OK, NOTE, PROBLEM = "ok", "note", "problem"
SETUP = "Run `sudo sh setup.sh` in the bundle's folder."
CURES = {
    "libnvdla_compiler": "Run `sudo apt install nvidia-l4t-dla-compiler`.",
    "finds no GPU": "Run `sudo adduser $USER video`, likewise for render, and log in again.",
}
"""For what the message of a failed import may contain."""
PLUGINS = {
    "videoconvert": "gstreamer1.0-plugins-base",
    "mp4mux": "gstreamer1.0-plugins-good",
    "h264parse": "gstreamer1.0-plugins-bad",
    "x264enc": "gstreamer1.0-plugins-ugly",
    "avdec_h264": "gstreamer1.0-libav",
    "rtspclientsink": "gstreamer1.0-rtsp",
}
"""One element of GStreamer from each package that is needed."""
JETSON_PLUGINS = dict.fromkeys(("nvvidconv", "nvv4l2decoder"), "nvidia-l4t-gstreamer")


class Finding(NamedTuple):
    """A note limits what this machine can do; a problem stops it from doing its job."""

    name: str
    status: str
    detail: str
    fix: Optional[str] = None


def diagnose(bundle: Optional[Path] = None) -> List[Finding]:
    on_jetson = telemetry.board_name() is not None
    findings = [Finding("Python", OK, f"{platform.python_version()} on {platform.machine()}")]
    findings += _board()
    findings += [
        _numpy(on_jetson),
        _opencv(on_jetson),
        _package("Pillow", "PIL.Image", "pillow", PROBLEM, on_jetson),
        _package("Flask", "flask", "flask", NOTE, on_jetson),
        _package("ZeroMQ", "zmq", "pyzmq", NOTE, on_jetson),
    ]
    findings += _video(on_jetson)
    try:
        importlib.import_module("..backends", __package__)
    except ImportError:
        return findings  # numpy or OpenCV is broken, which is reported above.
    findings.append(_onnxruntime(on_jetson))
    findings += _tensorrt(on_jetson)
    if bundle:
        findings += _bundle(bundle)
    return findings


def _board() -> Iterator[Finding]:
    board = telemetry.describe_board()
    if board is None:
        yield Finding("Board", OK, "not a Jetson, so `bench --target` gives estimates")
        return
    yield Finding("Board", OK, f"{board['name']}, L4T {board['l4t'] or 'unknown'}")
    mode, known = board["power_mode"], BOARDS.get(this_board() or "")
    if known and mode not in (None, known.full_power_mode):
        number = telemetry.power_mode_number(known.full_power_mode)
        fix = f"Run `sudo nvpmodel -m {number}`." if number else "Upgrade JetPack, which adds it."
        yield Finding("Power mode", NOTE, f"{mode} is slower than {known.full_power_mode}", fix)
    elif mode:
        yield Finding("Power mode", OK, mode)
    if board["clocks"]["pinned"] is False:
        yield Finding("Clocks", NOTE, "not pinned, so latency varies", "Run `sudo jetson_clocks`.")


def _package(name: str, module: str, package: str, severity: str, on_jetson: bool) -> Finding:
    try:
        imported = importlib.import_module(module)
    except Exception as error:  # A mismatched binary package can raise almost anything.
        fix = SETUP if on_jetson else f"Run `pip install {package}`."
        return Finding(name, severity, f"cannot be imported ({error})", fix)
    return Finding(name, OK, vars(imported).get("__version__", "installed"))


def _numpy(on_jetson: bool) -> Finding:
    found = _package("numpy", "numpy", "numpy", PROBLEM, on_jetson)
    if found.status == OK and is_older(found.detail, "1.19"):
        return Finding("numpy", PROBLEM, f"{found.detail} is older than 1.19", SETUP)
    return found


def _opencv(on_jetson: bool) -> Finding:
    found = _package("OpenCV", "cv2", "opencv-python-headless", PROBLEM, on_jetson)
    if found.status != OK:
        return found
    if is_older(found.detail, "4.1"):
        fix = "Install JetPack's build: `sudo apt install nvidia-jetpack`."
        return Finding("OpenCV", PROBLEM, f"{found.detail} is older than 4.1", fix)
    cv2: Any = importlib.import_module("cv2")
    if re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        return Finding("OpenCV", OK, f"{found.detail} with GStreamer")
    return Finding(
        "OpenCV",
        PROBLEM if on_jetson else NOTE,
        f"{found.detail} has no GStreamer, which CSI cameras and pipelines need",
        "Remove pip's build, which hides the system's: "
        "`pip uninstall opencv-python opencv-python-headless`."
        if on_jetson
        else "For pipelines, use a build of OpenCV that has it, such as your distribution's.",
    )


def _video(on_jetson: bool) -> Iterator[Finding]:
    """Videos need PyAV or GStreamer, and a Jetson's cameras and hardware codecs need the latter."""
    pyav = _package("PyAV", "av", "av", NOTE, on_jetson)
    severity = PROBLEM if on_jetson and pyav.status != OK else NOTE
    if pyav.status != OK and sys.version_info < (3, 7):
        pyav = Finding("PyAV", OK, "has no build for this Python, so videos go through GStreamer")
    yield pyav
    try:
        importlib.import_module("gi").require_version("Gst", "1.0")
        gst = importlib.import_module("gi.repository.Gst")
        gst.init(None)
    except (ImportError, ValueError) as error:
        if on_jetson:
            yield Finding("GStreamer", severity, f"cannot be imported ({error})", SETUP)
        return
    wanted = {**PLUGINS, **(JETSON_PLUGINS if on_jetson else {})}
    missing = [element for element in wanted if not gst.ElementFactory.find(element)]
    if missing:
        fix = f"Run `sudo apt install {' '.join(sorted({wanted[each] for each in missing}))}`."
        yield Finding("GStreamer", severity, f"lacks {', '.join(missing)}", fix)
    else:
        yield Finding("GStreamer", OK, gst.version_string())


def _onnxruntime(on_jetson: bool) -> Finding:
    from ..backends.ort import CUDA, has_cuda_device

    severity = NOTE if on_jetson else PROBLEM
    found = _package("ONNX Runtime", "onnxruntime", "onnxruntime", severity, on_jetson)
    if found.status != OK or on_jetson:
        return found
    if not has_cuda_device():
        return found._replace(detail=f"{found.detail}; there is no NVIDIA GPU, so it uses the CPU")
    if CUDA in importlib.import_module("onnxruntime").get_available_providers():
        return found._replace(detail=f"{found.detail}, built for CUDA")
    fix = "Run `pip uninstall onnxruntime`, then `pip install onnxruntime-gpu`."
    return Finding(found.name, NOTE, f"{found.detail} cannot use this machine's GPU", fix)


def _tensorrt(on_jetson: bool) -> Iterator[Finding]:
    from ..backends.tensorrt import gpu

    severity = PROBLEM if on_jetson else NOTE
    optional = "Only engines need it: `pip install tensorrt pycuda`, on a machine with a GPU."
    jetpack = "Install JetPack 4.6.1 or later: `sudo apt install nvidia-jetpack`."
    probes = (
        ("TensorRT", lambda: gpu.import_tensorrt().__version__, jetpack),
        ("pycuda", lambda: gpu.import_cuda().Device(0).name(), SETUP),
    )
    for name, probe, fix in probes:
        try:
            yield Finding(name, OK, probe())
        except gpu.TensorRTMissing as error:
            cure = next((cure for sign, cure in CURES.items() if sign in error.problem), fix)
            yield Finding(name, severity, error.problem, cure if on_jetson else optional)
    nvcc = gpu.find_nvcc()
    if nvcc:
        yield Finding("nvcc", OK, nvcc)
    else:
        fix = jetpack if on_jetson else "Only engines need it: install the CUDA toolkit."
        yield Finding("nvcc", severity, f"neither on PATH nor in {gpu.CUDA_BIN}", fix)


def _bundle(path: Path) -> Iterator[Finding]:
    from ..backends.tensorrt.engines import engine_path, find_toolchain, why_stale
    from ..backends.tensorrt.gpu import TensorRTMissing
    from ..inference.foreign import read_bundle

    try:
        bundle = read_bundle(path)
        for graph in bundle.graphs.values():
            graph.verify()
        size = "{}x{}".format(*bundle.size) if bundle.size else "any size"
        yield Finding("Bundle", OK, f"{bundle.name} at {size}")
        tools = find_toolchain()
    except TensorRTMissing:
        return  # Reported above.
    except EdgesrError as error:
        yield Finding("Bundle", PROBLEM, str(error))
        return
    for graph in bundle.graphs.values() if bundle.size else ():
        name, reason = engine_path(graph).name, why_stale(graph, tools)
        if reason:
            yield Finding(name, NOTE, f"must be built: {reason}", "Run `build` on the bundle.")
        else:
            yield Finding(name, OK, "up to date")
