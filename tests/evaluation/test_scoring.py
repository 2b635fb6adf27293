import shutil

import cv2
import numpy as np
import pytest
from skimage import color, metrics

import edgesr
from edgesr.evaluation.codec import jpeg_at_capacity
from edgesr.evaluation.metrics import score_luma
from edgesr.export.locate import locate
from edgesr.runtime.radio.recording import read_recording


def test_metrics_match_scikit_image(photos):
    target = cv2.imread(str(photos / "coffee.png"))
    output = cv2.GaussianBlur(target, (3, 3), 1)
    a, b = (color.rgb2ycbcr(x[4:-4, 4:-4, ::-1])[:, :, 0] for x in (output, target))
    ssim = metrics.structural_similarity(
        a, b, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    assert score_luma(output, target, 4) == pytest.approx(
        (metrics.peak_signal_noise_ratio(b, a, data_range=255), ssim)
    )


def test_bicubic_on_set5_is_the_published_figure(shared_data):
    for inputs in (shared_data / "set5-x4", None):
        baseline = edgesr.evaluate("casr-nano", shared_data / "set5", inputs)["bicubic"]
        assert baseline["psnr_db"] == pytest.approx(28.42, abs=0.03)
        assert baseline["ssim"] == pytest.approx(0.8104, abs=0.002)


def test_degraded_files_score_like_the_channel_option_also_on_a_bare_onnx_file(
    cli, casr_file, photos, tmp_path
):
    assert (
        cli(
            "degrade", photos, "--out", tmp_path / "small", "--channel", "severe", "--scale", 2
        ).status
        == 0
    )
    shutil.copy(locate(casr_file).graphs["model"].onnx, tmp_path / "anyones.onnx")
    files = cli(
        "eval",
        tmp_path / "anyones.onnx",
        "--data",
        photos,
        "--inputs",
        tmp_path / "small",
        "--json",
    ).json
    made = cli("eval", casr_file, "--data", photos, "--channel", "severe", "--json").json
    assert files["psnr_db"] == pytest.approx(made["psnr_db"], abs=1e-3)
    assert made["psnr_db"] > made["bicubic"]["psnr_db"]
    assert (
        cli("info", tmp_path / "anyones.onnx", "--json").json["gmacs"]
        == edgesr.info(casr_file)["gmacs"]
    )


def test_degrade_keeps_lost_blocks_exact_and_names_apart(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.jpg", "a.png", "b.JPG"):
        cv2.imwrite(str(tmp_path / "in" / name), np.full((160, 160, 3), 128, np.uint8))
    (tmp_path / "in/c.png").write_bytes(b"broken")
    result = cli("degrade", tmp_path / "in", "--out", tmp_path / "out", "--json")
    assert (result.status, len(result.json["failed"])) == (1, 1)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a.jpg.png",
        "a.png",
        "b.png",
    ]
    lost = cv2.imread(str(tmp_path / "out/b.png")).max(2) == 0
    assert lost.any()
    assert np.array_equal(lost, lost[::8, ::8].repeat(8, 0).repeat(8, 1))


def test_a_degraded_recording_has_the_snr_and_still_decodes(cli, codec_file, photos, tmp_path):
    assert cli("send", codec_file, photos, "--out", tmp_path / "sent").status == 0
    assert cli("degrade", tmp_path / "sent", "--snr", 13, "--out", tmp_path / "heard").status == 0
    sent, heard = (
        read_recording(next((tmp_path / name).glob("coffee*meta"))).read()
        for name in ("sent", "heard")
    )
    snr = np.mean(np.abs(sent) ** 2) / np.mean(np.abs(heard - sent) ** 2)
    assert 10 * np.log10(snr) == pytest.approx(13, abs=0.2)
    assert cli("receive", codec_file, tmp_path / "heard", "--out", tmp_path / "seen").status == 0
    assert (
        cv2.PSNR(
            *(cv2.imread(str(folder / "coffee.png")) for folder in (photos, tmp_path / "seen"))
        )
        > 24
    )
    assert (
        cli("degrade", tmp_path / "sent", "--snr", 0, "--out", tmp_path / "sent", "--force").status
        == 1
    )


def test_a_codec_is_scored_and_plotted_against_snr(cli, codec_file, photos, tmp_path):
    report = cli(
        "eval",
        codec_file,
        "--data",
        photos,
        "--snr=-5,7,19",
        "--plot",
        tmp_path / "p.png",
        "--json",
    ).json
    awgn, rayleigh = (
        [p["psnr_db"] for p in report["points"] if p["fading"] == kind]
        for kind in ("none", "rayleigh")
    )
    assert report["ratio"] == pytest.approx(1 / 6)
    assert awgn == sorted(awgn)
    assert rayleigh == sorted(rayleigh)
    assert rayleigh[1] < awgn[1]
    assert report["points"][1]["paper_kodak_psnr_db"]["N=64"] == 29.90
    assert cv2.imread(str(tmp_path / "p.png")).std() > 10


def test_jpeg_gets_the_bits_of_shannons_formula(photos):
    target = cv2.imread(str(photos / "coffee.png"))
    file = cv2.imencode(
        ".jpg", target, [cv2.IMWRITE_JPEG_QUALITY, 60, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    )[1]
    # Two bits a symbol at an SNR of 3.
    enough, nothing = jpeg_at_capacity(target, 4 * len(file), [3, 0])
    assert enough.psnr_db == pytest.approx(cv2.PSNR(cv2.imdecode(file, 1), target), abs=0.3)
    assert nothing.psnr_db == pytest.approx(
        10 * np.log10(255**2 / target.var((0, 1)).mean()), abs=0.05
    )
