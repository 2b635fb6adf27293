"""PSNR and SSIM against SNR, drawn from a codec's evaluation report."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

TITLES = {"none": "AWGN", "rayleigh": "Rayleigh, equalised", "rayleigh-blind": "Rayleigh, blind"}


def plot_codec(report: dict[str, Any], path: Path) -> None:
    fadings = list(dict.fromkeys(point["fading"] for point in report["points"]))
    figure = Figure(figsize=(5 * len(fadings), 7), layout="constrained")
    grid = figure.subplots(2, len(fadings), sharex=True, sharey="row", squeeze=False)
    for (top, bottom), fading in zip(grid.T, fadings, strict=True):
        points = sorted(
            (p for p in report["points"] if p["fading"] == fading), key=lambda p: p["snr_db"]
        )
        snrs = [point["snr_db"] for point in points]
        for axes, key, label in ((top, "psnr_db", "RGB PSNR, dB"), (bottom, "ssim", "SSIM")):
            axes.plot(
                snrs, [p[key] for p in points], "o-", label=report["model"].replace("$", r"\$")
            )
            axes.plot(
                snrs, [p["jpeg_at_capacity"][key] for p in points], "s--", label="JPEG at capacity"
            )
            axes.set_ylabel(label)
            axes.grid(alpha=0.3)
        published = [point for point in points if point["paper_kodak_psnr_db"]]
        for width in published[0]["paper_kodak_psnr_db"] if published else []:
            values = [point["paper_kodak_psnr_db"][width] for point in published]
            top.plot(
                [p["snr_db"] for p in published], values, ".:", label=f"paper on Kodak, {width}"
            )
        top.set_title(TITLES[fading])
        top.legend()
        bottom.set_xlabel("SNR, dB")
    figure.savefig(path, dpi=90)
