import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from edgesr.networks.model_file import load_model
from edgesr.networks.picture_only import PictureOnly
from edgesr.runtime.common.errors import EdgesrError

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("family", ["casr", "cbjscc"])
def test_version_1_files_still_give_the_same_pictures(family):
    stored = np.load(DATA / "model-v1.npz")
    network = load_model(DATA / f"model-v1-{family}.safetensors").network
    if family == "casr":  # which then found lost blocks by itself
        network = PictureOnly(network, black_is_lost=True)
    output = network(torch.from_numpy(stored["input"])).detach()
    np.testing.assert_allclose(output, stored[family], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "Upgrade edgesr"),
        (lambda d: d.update(format="edgesr-checkpoint"), "not an edgesr model"),
        (lambda d: d["network"]["stages"][0].update(width=10**9), "less than or equal to 1024"),
        (lambda d: d["network"]["stages"][0].update(width=1024, up=[1024] * 64), "past the limit"),
        (lambda d: d["widths"].update(stem=[4, 10**9]), "wider"),
        (lambda d: d["widths"].update(stem=[4, 8]), "not a usable model"),
        (lambda d: d.update(lineage=[{"command": "train"}]), "not a usable model"),
    ],
)
def test_a_description_that_lies_is_refused(casr_file, tmp_path, change, message):
    with safe_open(casr_file, "pt") as file:
        description = json.loads(file.metadata()["edgesr"])
    change(description)
    save_file(load_file(casr_file), tmp_path / "m.safetensors", {"edgesr": json.dumps(description)})
    with pytest.raises(EdgesrError, match=message):
        load_model(tmp_path / "m.safetensors")


@settings(max_examples=25)
@given(st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused(casr_file, share):
    whole, cut = casr_file.read_bytes(), casr_file.with_name("cut.safetensors")
    cut.write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(EdgesrError, match=r"cut\.safetensors is cut short"):
        load_model(cut)
