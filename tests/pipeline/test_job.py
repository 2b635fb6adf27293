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
    shipped, (distilled, cut) = report["stages"]["shipped"], report["runs"].values()
    assert (distilled["started_from"], distilled["steps"], cut["steps"]) == ("casr-nano", 36, 24)
    assert cut["share_on_added"] > 0.9
    for preset, db in shipped["psnr_db"].items():
        assert pruned["psnr_db"][preset] > db - 0.15
    assert pruned["params"] < report["stages"]["distilled"]["params"]
    assert report["bench"]["verdict"] == "estimated-pass"
    lineage = load_model(out / "pruned.safetensors").lineage
    assert [entry["command"] for entry in lineage[-2:]] == ["distill", "prune"]
    page = (out / "report.html").read_text()
    assert f"{pruned['psnr_db']['moderate']:.2f}" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert "<b>" not in page
    for words in ("This is a sample", "20 frames a second", "2,100,000", "had been added"):
        assert words in page
    assert "--force" in cli(*command).message
    pytest.importorskip("tensorrt_rtx")
    assert (out / "bundle/model.engine").stat().st_size > 100_000
