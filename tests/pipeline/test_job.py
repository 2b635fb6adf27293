import re

import pytest

from edgesr.networks.model_file import load_model
from edgesr.pipeline import job


def test_the_pipeline_resumes_learns_and_reports(cli, tmp_path, monkeypatch):
    out = tmp_path / "<b>run"
    command = [
        "pipeline",
        "--out",
        out,
        "--steps",
        60,
        "--size",
        "64x48",
        "--set",
        "data.batch=2",
        "--json",
    ]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(job, "export_model", interrupt)
        assert cli(*command).status == 130
    trained = (out / "pruned.safetensors").stat().st_mtime_ns
    journal = out / "unfinished.json"  # as a release without this recipe key left it
    newer = journal.read_text()
    journal.write_text(newer.replace(r", \"views\": 1", ""))
    assert journal.read_text() != newer
    report = cli(*command).json
    assert (out / "pruned.safetensors").stat().st_mtime_ns == trained

    pruned = report["stages"]["pruned"]
    # Filling holes alone beats bicubic by far, so the rival is the network before its training.
    distilled, fine_tuned = load_model(out / "pruned.safetensors").lineage
    assert fine_tuned["curve"][-1]["severe"] > distilled["curve"][0]["severe"] + 0.1
    assert pruned["params"] < report["stages"]["distilled"]["params"]
    assert report["bench"]["verdict"] == "estimated-pass"
    assert [entry["command"] for entry in load_model(out / "pruned.safetensors").lineage] == [
        "distill",
        "prune",
    ]
    page = (out / "report.html").read_text()
    assert f"{pruned['psnr_db']['moderate']:.2f}" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert "<b>" not in page
    assert "--force" in cli(*command).message
    pytest.importorskip("tensorrt_rtx")
    assert (out / "bundle/model.engine").stat().st_size > 100_000
