"""edgesr.pyz alone, under the Nano's Python, with an empty environment."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgesr.export import zipapp
from edgesr.runtime.backends.tensorrt.gpu import find_nvcc
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.runtime.inference.restorer import Restorer
from tests.runtime.bundles import noise_picture, tiny_casr, tiny_codec

REPOSITORY = Path(__file__).parents[2]
PYTHON_36 = REPOSITORY / ".cache" / "python36" / "bin" / "python"
SIZE = (32, 18)
needs_36 = pytest.mark.skipif(not PYTHON_36.exists(), reason="run `deploy/fetch.py python36`")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    bundle = tiny_casr(tmp_path_factory.mktemp("device") / "my bündle", SIZE)
    zipapp.add_runtime(bundle.folder)
    return bundle.folder


def python(*arguments, cwd, interpreter=PYTHON_36, env=None):
    command = [interpreter, *arguments]
    return subprocess.run(command, cwd=cwd, env=env or {}, capture_output=True, text=True)


def succeed(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_bundle_gets_the_runtime_and_its_set_up(folder, tmp_path):
    assert {"setup.sh", "jetpack4.txt", "edgesr.service"} < {p.name for p in folder.iterdir()}
    names = zipfile.ZipFile(folder / "edgesr.pyz").namelist()
    assert {name.split("/")[1] for name in names if name.startswith("edgesr/")} == {
        "__init__.py",
        "runtime",
    }
    assert "vendor/click-8.0.4.dist-info/LICENSE.rst" in names
    zipapp.add_runtime(tmp_path)
    assert (tmp_path / "edgesr.pyz").read_bytes() == (folder / "edgesr.pyz").read_bytes()


def test_missing_wheels_name_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(zipapp, "deploy_folder", lambda: tmp_path)
    with pytest.raises(EdgesrError, match=r"fetch\.py wheels"):
        zipapp.add_runtime(tmp_path)


@needs_36
def test_every_module_imports_on_python_36(folder):
    script = """if True:
        import importlib, sys, zipfile
        sys.path.insert(0, "edgesr.pyz")
        from edgesr.runtime.launch import prepare
        prepare("edgesr.pyz")
        for name in zipfile.ZipFile("edgesr.pyz").namelist():
            if "/media/libav/" in name or "/media/gstreamer/" in name:
                continue  # these need PyAV and gi, which this Python lacks
            if name.startswith("edgesr/") and name.endswith(".py"):
                importlib.import_module(name[:-3].replace("/__init__", "").replace("/", "."))
        print(sys.version_info[:2], sys.modules["cv2"].__version__, "torch" in sys.modules)
    """
    assert succeed("-c", script, cwd=folder) == "(3, 6) 4.1.2 False\n"


@pytest.mark.parametrize("interpreter", [pytest.param(PYTHON_36, marks=needs_36), sys.executable])
def test_it_restores_a_picture(folder, tmp_path, interpreter):
    picture = noise_picture(SIZE)
    cv2.imwrite(str(tmp_path / "größe.png"), picture)
    arguments = ("run", folder, "größe.png", "--out", "out.png")
    succeed(folder / "edgesr.pyz", *arguments, cwd=tmp_path, interpreter=interpreter)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "out.png"))[::2, ::2], picture)


@needs_36
@pytest.mark.parametrize("int8", [False, True])
def test_the_shipped_model_gives_the_workstation_s_picture(tmp_path, int8):
    from skimage.data import astronaut

    from edgesr import export_model

    export_model("casr-nano", tmp_path / "bundle", (64, 36), int8=int8)
    picture = cv2.resize(astronaut(), (64, 36), interpolation=cv2.INTER_AREA)
    picture[8:16, 24:32] = 0  # A lost block.
    cv2.imwrite(str(tmp_path / "in.png"), picture)
    succeed(
        "bundle/edgesr.pyz",
        "run",
        "bundle",
        "in.png",
        "--lost",
        "black",
        "--out",
        "out.png",
        cwd=tmp_path,
    )
    with Restorer(read_bundle(tmp_path / "bundle"), "cpu") as workstation:
        assert (
            cv2.PSNR(cv2.imread(str(tmp_path / "out.png")), workstation.restore(picture, "black"))
            > 55
        )


@needs_36
def test_it_sends_and_receives_a_picture(tmp_path):
    zipapp.add_runtime(tiny_codec(tmp_path, SIZE).folder)
    cv2.imwrite(str(tmp_path / "in.png"), noise_picture(SIZE))
    succeed("edgesr.pyz", "send", ".", "in.png", "--out", "air.sigmf-meta", cwd=tmp_path)
    succeed("edgesr.pyz", "receive", ".", "air.sigmf-meta", "--out", "out.png", cwd=tmp_path)
    assert cv2.PSNR(cv2.imread(str(tmp_path / "out.png")), noise_picture(SIZE)) > 40


@needs_36
def test_it_serves_its_page_and_a_picture(folder):
    picture = noise_picture(SIZE)
    command = [PYTHON_36, "edgesr.pyz", "serve", ".", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, env={}, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = next(line for line in server.stderr if line.startswith("Serving"))
            address = announcement.split()[-1].rstrip("/")
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert b"<html" in fetch(address, timeout=60).read()
            reply = fetch(f"{address}/restore", cv2.imencode(".png", picture)[1].tobytes(), 60)
            restored = cv2.imdecode(np.frombuffer(reply.read(), np.uint8), cv2.IMREAD_COLOR)
            np.testing.assert_array_equal(restored[::2, ::2], picture)
            assert b"edgesr_" in fetch(f"{address}/metrics", timeout=60).read()
        finally:
            server.terminate()
    assert server.returncode == 0


@needs_36
def test_the_shipped_codec_sends_a_lower_ratio_to_the_workstation_and_back(photos, tmp_path):
    import edgesr

    edgesr.export_model("cbjscc-nano", tmp_path / "bundle", (120, 96))
    device, photo = tmp_path / "bundle" / "edgesr.pyz", photos / "coffee.png"
    succeed(device, "send", "bundle", photo, "--ratio", "1/24", "--out", "a.cf32", cwd=tmp_path)
    succeed(device, "receive", "bundle", "a.cf32", "--out", "device.png", cwd=tmp_path)
    edgesr.receive(tmp_path / "bundle", tmp_path / "a.cf32", tmp_path / "here.png")
    sent, there, here = (
        cv2.imread(str(path)) for path in (photo, tmp_path / "device.png", tmp_path / "here.png")
    )
    assert cv2.PSNR(there, here) > 55 and cv2.PSNR(here, sent) > 23


@needs_36
def test_it_times_a_bundle_and_explains_what_it_cannot_do(folder):
    options = ("--target", "jetson-nano", "--frames", "2", "--json")
    report = json.loads(succeed("edgesr.pyz", "bench", ".", *options, cwd=folder))
    assert (report["backend"], report["verdict"]) == (
        "ONNX Runtime 1.10.0 on CPU",
        "estimated-pass",
    )
    done = python("edgesr.pyz", "build", ".", cwd=folder)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "setup.sh" in done.stderr


@needs_36
def test_before_set_up_it_says_what_is_missing_and_after_it_finds_the_packages(folder):
    bare = {"cwd": folder, "interpreter": PYTHON_36.resolve()}
    done = python("edgesr.pyz", "doctor", **bare)
    assert done.returncode == 1 and "numpy: cannot be imported" in done.stdout
    done = python("edgesr.pyz", "bench", ".", **bare)
    assert "setup.sh" in done.stderr and "Traceback" not in done.stderr
    prefix = {"EDGESR_PREFIX": str(PYTHON_36.parents[1])}
    assert "numpy: 1.19.4" in succeed("edgesr.pyz", "doctor", env=prefix, **bare)


@needs_36
def test_openblas_is_told_the_nano_s_processor(folder):
    script = """if True:
        import os, platform, sys
        platform.machine = lambda: "aarch64"
        sys.path.insert(0, "edgesr.pyz")
        from edgesr.runtime.launch import prepare
        prepare("edgesr.pyz")
        print(os.environ["OPENBLAS_CORETYPE"], "numpy" in sys.modules)
    """
    assert succeed("-c", script, cwd=folder) == "ARMV8 False\n"


@needs_36
@pytest.mark.skipif(not (find_nvcc() and shutil.which("g++")), reason="needs nvcc and g++")
def test_the_hardware_suite_passes_on_the_tensorrt_8_2_double(tmp_path):
    zipapp.add_runtime(tiny_codec(tmp_path / "bundle", SIZE).folder)
    shutil.copytree(REPOSITORY / "tests" / "runtime" / "doubles", tmp_path / "doubles")
    (tmp_path / "sitecustomize.py").write_text(
        "import doubles, sys; sys.modules.update(doubles.make_modules('8.2.1.8')[1])"
    )
    env = {"PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}
    suite = REPOSITORY / "tests" / "hardware" / "on_device.py"
    output = succeed(suite, "bundle", "--frames", "2", cwd=tmp_path, env=env)
    assert json.loads(output)["backend"].startswith("TensorRT 8.2.1.8 FP16")
