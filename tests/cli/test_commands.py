import shlex
import shutil
import subprocess
import sys

import pytest

import edgesr

MISTAKES = {
    "train {recipe} --data {empty} --out {out}": "empty",
    "train nothing --data {photos} --out {out}": "casr-nano, casr-paper",
    "train {recipe} --data {photos} --out {empty}/m.pt": "ends in .safetensors",
    "train {recipe} --data {photos} --out {casr}": "--force",
    "train {recipe} --data {photos} --out {casr} --init {casr} --force": "input",
    "train {recipe} --data {photos} --out {out} --init {codec}": "another network",
    "train {recipe} --data {photos} --out {out} --device cuda:99": "--device",
    "train {recipe} --data {photos} --out {out} --minutes -1": "--minutes",
    "distill --teacher {casr} --student casr-nano --data {photos} --out {out}": "x2 picture model",
    "distill --teacher {codec} --student {recipe} --data {photos} --out {out}": "must match",
    "distill --teacher casr-paper --student {recipe} --data {photos} --out {out}": "recipe without",
    "prune {casr} --data {photos} --out {out} --max-drop 5": "0.05 for 5%",
    "prune {casr} --data {photos} --out {out} --ratio 0.01": "Raise the ratio",
    "pipeline --out {empty}/run --ratio 0.5": "at most 0.3",
    "pipeline --out {empty}/run --size 5000x5000": "past the limit",
    "pipeline --out {empty}/run --teacher {codec}": "must match",
    "export {casr} --size 320 --out {empty}/b": "WIDTHxHEIGHT",
    "export {casr} --size 5000x5000 --out {empty}/b": "past the limit",
    "export {recipe} --out {empty}/b": "not a safetensors file",
    "eval {casr} --data {photos} --snr 7": "picture model",
    "eval {casr} --data {photos} --channel awful": "moderate",
    "eval {casr} --data {photos}/coffee.png --inputs {photos}": "reduced by 2",
    "eval {codec} --data {photos} --channel mild": "--snr",
    "eval {codec} --data {photos} --snr 1,nan": "not a number",
    "degrade {photos} --out {photos}": "input",
    "degrade {photos} --out {empty}/d --snr 7": "no recordings",
    "degrade {photos}/coffee.png --out {empty}/d.jpg": ".png",
    "eval {casr} --data {photos} --vs casr-nano": "same kind and scale",
    "train {recipe} --data {photos} --out {out} --lost black": "--inputs",
    "train {recipe} --data {photos} --out {out} --inputs {photos}": "reduced by 2",
    "prune {codec} --data {photos} --out {out} --inputs {photos}": "picture models",
    "pipeline --out {empty}/run --model {casr} --student casr-paper": "Leave out",
    "pipeline --out {empty}/run --fps -1": "--fps",
    "import {casr} --out {empty}/m.onnx": "edgesr's own",
    "import {casr} --out {empty}/m.onnx --input-range 255": "0..255",
    "info {empty}": "not a bundle",
    "run nothing {photos} --out {empty}/r": "nothing is not a model",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items())
def test_a_mistake_gets_one_message_and_writes_nothing(
    cli, line, message, tiny_casr_recipe, casr_file, codec_file, photos, tmp_path
):
    empty = tmp_path / "empty"
    empty.mkdir()
    names = {"recipe": tiny_casr_recipe, "casr": casr_file, "codec": codec_file, "photos": photos}
    words = [
        word.format(**names, empty=empty, out=empty / "m.safetensors") for word in shlex.split(line)
    ]
    result = cli(*words)
    assert result.status == 1
    assert message in result.message
    assert not list(empty.iterdir())


def test_help_needs_neither_numpy_nor_torch():
    program = "import sys; sys.modules.update(torch=None, numpy=None)"
    program += "; from edgesr.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "--help"], check=True, capture_output=True)


def test_info_works_on_a_recipe(cli):
    report = cli("info", "cbjscc-paper", "--set", "network.width=64", "--json").json
    assert report["params"] == pytest.approx(0.87e6, rel=0.01)
    assert report["gmacs"] == pytest.approx(19.7 + 19.1, rel=0.01)


def test_a_model_used_before_runs_without_torch_and_a_changed_one_is_exported_again(
    cli, casr_file, codec_file, photos, tmp_path
):
    model = shutil.copy(casr_file, tmp_path / "m.safetensors")
    arguments = ["run", str(model), str(photos / "coffee.png"), "--out", str(tmp_path / "a.png")]
    assert cli(*arguments).status == 0
    first = (tmp_path / "a.png").read_bytes()
    program = (
        "import sys; sys.modules.update(torch=None, onnx=None); from edgesr.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", program, *arguments[:-1], tmp_path / "b.png"], check=True)
    assert (tmp_path / "b.png").read_bytes() == first
    shutil.copy(codec_file, model)
    assert "radio codec" in cli(*arguments).message


def test_a_broken_photo_does_not_stop_training_but_the_status_tells(
    cli, tiny_casr_recipe, photos, tmp_path
):
    shutil.copytree(photos, tmp_path / "photos")
    (tmp_path / "photos/cut.png").write_bytes((photos / "coffee.png").read_bytes()[:500])
    out = tmp_path / "m.safetensors"
    result = cli(
        "train",
        tiny_casr_recipe,
        "--data",
        tmp_path / "photos",
        "--out",
        out,
        "--steps",
        1,
        "--json",
    )
    assert (result.status, result.json["skipped_photos"]) == (1, 1)
    assert out.exists()


def test_the_api_and_the_command_time_two_models_at_the_same_size(cli, casr_file, tmp_path):
    edgesr.export_model(casr_file, tmp_path / "b", (24, 16))
    command = cli("bench", casr_file, "--vs", tmp_path / "b", "--frames", 1, "--json").json
    api = edgesr.bench(casr_file, frames=1, vs=tmp_path / "b")
    assert api["size"] == command["size"] == [24, 16]
    assert api["graphs"]["model"]["gmacs"] == command["vs"]["graphs"]["model"]["gmacs"]


def test_the_api_sends_and_receives(codec_file, photos, tmp_path):
    sent = edgesr.send(codec_file, photos, tmp_path / "air", size=(48, 48))
    received = edgesr.receive(codec_file, tmp_path / "air", tmp_path / "out")
    assert sent["frames"] == received["frames"] == len(list((tmp_path / "out").glob("*.png"))) == 4
