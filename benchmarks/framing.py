"""The symbol link through `edgesr send`, a simulated channel and `edgesr receive`.

    python -m benchmarks.framing MODEL KODAK --targets
    python -m benchmarks.framing MODEL PICTURES [--size 320x180] [--snr=-5,7] [--channels a,b]

The receiver gets no metadata. PSNR is of 8-bit RGB, averaged over the pictures that were found.
"bare" is the codec's symbols in noise, with no framing. "jpeg" is the best JPEG that an ideal
channel code fits into as many symbols. CPU time is that of finding, synchronising and equalising
a frame within a stream, at the last SNR, in the best of five runs. Prints JSON, or a table.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.tools import EDGESR, Row, command, markdown
from edgesr.evaluation.codec import jpeg_at_capacity
from edgesr.export.locate import locate
from edgesr.runtime.common.limits import parse_size
from edgesr.runtime.common.sizes import DEFAULT_SIZE, Size, size_of
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.media.pictures import find_pictures, read_bgr
from edgesr.runtime.radio.header import Header
from edgesr.runtime.radio.layout import Layout, papr_db
from edgesr.runtime.radio.reader import FrameReader

GNU_RADIO = ["/usr/bin/python3", str(Path(__file__).parents[1] / "examples/gnuradio_loopback.py")]
CARRIER, DC, IMAGE, PPM = 0.013, 0.1, 0.1j, 80
PACKET, LOSS = 1024, 0.1
ROLL_OFF, FINE = 0.35, 4
TARGETS_DB = {
    "1/6": {
        "awgn": {1: 28.7, 7: 32.8, 10: 34.7, 13: 36.3, 19: 37.7},
        "echoes": {7: 30.6, 13: 34.3},
    },
    "1/12": {"awgn": {10: 32.0}},
    "1/24": {"awgn": {10: 29.3}},
    "1/48": {"awgn": {10: 27.0}},
}
"""The least PSNR on Kodak, by ratio, channel and SNR. At 1 and 19 dB it is 0.3 dB under the floor
of the codec alone."""
MOST_PAPR_DB, MOST_OVERHEAD, MOST_RECEIVING_MS = 6, 0.05, 10


class Air:
    """Samples on their way. Each method does one thing to them."""

    def __init__(self, samples: np.ndarray, snr_db: float, seed: int) -> None:
        self.samples, self.sps = samples, 1
        self._snr_db, self._seed, self._random = snr_db, seed, np.random.default_rng(seed)

    def _with(self, samples: np.ndarray) -> "Air":
        self.samples = samples.astype(np.complex64)
        return self

    def _gaussian(self, count: int) -> np.ndarray:
        return self._random.normal(0, 0.5**0.5, 2 * count).view(complex)

    def _rms(self) -> float:
        return float(np.sqrt(np.mean(np.abs(self.samples) ** 2)))

    def noise(self) -> "Air":
        """The SNR is against the power at this point, within the symbol rate's bandwidth."""
        spread = self._rms() * (self.sps / 10 ** (self._snr_db / 10)) ** 0.5
        return self._with(self.samples + spread * self._gaussian(len(self.samples)))

    def clip(self) -> "Air":
        most = self._rms() * 10 ** (6 / 20)
        return self._with(self.samples * most / np.maximum(np.abs(self.samples), most))

    def echoes(self, sizes: dict[int, float]) -> "Air":
        """Each at a random phase."""
        taps = np.zeros(max(sizes) * self.sps + 1, complex)
        turns = np.exp(2j * np.pi * self._random.random(len(sizes)))
        taps[0], taps[np.array(list(sizes)) * self.sps] = 1, list(sizes.values()) * turns
        return self._with(np.convolve(self.samples, taps))

    def rayleigh(self) -> "Air":
        """17 paths of equal mean power, a symbol apart."""
        return self._with(np.convolve(self.samples, self._gaussian(17)))

    def tune(self, image: complex = 0) -> "Air":
        """A carrier offset, an I/Q image of this size, and a DC offset."""
        turns = np.exp(2j * np.pi * CARRIER / self.sps * np.arange(len(self.samples)))
        off = self.samples * turns
        return self._with(off + image * off.conj() + DC * self._rms())

    def lose(self, deleted: bool) -> "Air":
        count = -(-len(self.samples) // PACKET)
        # A short frame loses a packet or none, at the same mean rate.
        packets = self._random.permutation(count) >= int(LOSS * count + self._random.random())
        kept = np.repeat(packets, PACKET)[: len(self.samples)]
        return self._with(self.samples[kept] if deleted else self.samples * kept)

    def shape(self) -> "Air":
        """Root-raised-cosine pulses, at FINE samples a symbol."""
        impulses = np.zeros((len(self.samples), FINE), np.complex64)
        impulses[:, 0], self.sps = self.samples, FINE
        return self._with(impulses.ravel())._pulse()

    def match(self) -> "Air":
        """The matched filter, read at 2 samples a symbol by a clock that is PPM off."""
        spectrum = np.fft.fft(self._pulse().samples)
        half = len(spectrum) // 2
        fine = np.fft.ifft(np.insert(spectrum, half, np.zeros(3 * len(spectrum)))) * 4
        places, self.sps = np.arange(0, len(fine), 2 * FINE / (1 + PPM * 1e-6)), 2
        return self._with(np.interp(places, np.arange(len(fine)), fine))

    def _pulse(self) -> "Air":
        padded = np.pad(self.samples, (64, 64 + -len(self.samples) % 128))
        edge = (np.abs(np.fft.fftfreq(len(padded), 1 / FINE)) - 0.5) / ROLL_OFF
        response = np.cos(np.pi / 2 * np.clip(edge + 0.5, 0, 1))
        return self._with(np.fft.ifft(np.fft.fft(padded) * response))

    def gnu_radio(self, *options: str) -> "Air":
        with tempfile.TemporaryDirectory() as folder:
            source, sink = Path(folder, "in.cf32"), Path(folder, "out.cf32")
            np.pad(self.samples, (0, 256)).tofile(source)
            settings = "--snr", str(self._snr_db), "--seed", str(self._seed + 1), *options
            subprocess.run([*GNU_RADIO, "--source", source, "--sink", sink, *settings], check=True)
            self.sps = 2
            return self._with(np.fromfile(sink, np.complex64))


ECHOES = {2: 0.45, 7: 0.25}
CHANNELS: dict[str, Callable[[Air], Air]] = {
    "awgn": lambda air: air.noise(),
    "echoes": lambda air: air.clip().echoes(ECHOES).noise().tune(),
    "two-path": lambda air: air.echoes({16: 1}).noise().tune(IMAGE),
    "dense": lambda air: air.rayleigh().noise().tune(IMAGE),
    "shaped": lambda air: air.shape().clip().echoes(ECHOES).noise().tune(IMAGE).match(),
    "zeroed": lambda air: air.noise().lose(deleted=False),
    "deleted": lambda air: air.noise().lose(deleted=True),
    "gr": lambda air: air.gnu_radio(),
    "gr-impairments": lambda air: air.gnu_radio("--impairments"),
    **{
        f"gr-fading-{hz}": lambda air, hz=hz: air.gnu_radio("--impairments", "--doppler", hz)
        for hz in ("0", "1", "3", "10")
    },
}


class Link:
    """Pictures sent at one ratio, and what becomes of them in each channel."""

    def __init__(self, model: str, pictures: list[np.ndarray], ratio: str | None) -> None:
        self.codec = Codec(locate(model), threads=1)
        self._model, self._pictures = model, pictures
        self._symbols = [self.codec.encode(picture, ratio) for picture in pictures]
        with tempfile.TemporaryDirectory() as name:
            for number, picture in enumerate(pictures):
                cv2.imwrite(f"{name}/{number}.png", picture)
            options = "--threads", 1, *(["--ratio", ratio] if ratio else [])
            command("send", model, name, "--out", f"{name}/air", *options)
            files = (f"{name}/air/{number}.sigmf-data" for number in range(len(pictures)))
            self._frames = [np.fromfile(file, np.complex64) for file in files]

    def scores(self, channel: str, snrs_db: list[float]) -> list[dict[str, Any]]:
        if channel == "jpeg":
            snrs, pairs = (
                [10 ** (db / 10) for db in snrs_db],
                zip(self._pictures, self._symbols, strict=True),
            )
            each = [jpeg_at_capacity(picture, len(symbols), snrs) for picture, symbols in pairs]
            return [self._score(column) for column in np.array(each)[..., 0].T.tolist()]
        if channel == "bare":
            return [self._score(self._bare(snr_db)) for snr_db in snrs_db]
        return [self._score(self._received(self._heard(channel, db))) for db in snrs_db]

    def _score(self, psnrs_db: list[float]) -> dict[str, Any]:
        missed = len(self._pictures) - len(psnrs_db)
        return {"psnr_db": round(float(np.mean(psnrs_db or [0])), 2), "missed": missed}

    def _heard(self, channel: str, snr_db: float) -> list[Air]:
        return [CHANNELS[channel](Air(x, snr_db, seed)) for seed, x in enumerate(self._frames)]

    def _bare(self, snr_db: float) -> list[float]:
        noisy = (Air(x, snr_db, seed).noise().samples for seed, x in enumerate(self._symbols))
        pairs = zip(noisy, self._pictures, strict=True)
        return [cv2.PSNR(self.codec.decode(x, size_of(picture)), picture) for x, picture in pairs]

    def _received(self, heard: list[Air]) -> list[float]:
        with tempfile.TemporaryDirectory() as name:
            for number, air in enumerate(heard):
                air.samples.tofile(f"{name}/{number}.sigmf-data")
            # A frame that is not found fails the command, and shows as a missing picture.
            options = "--out", f"{name}/out", "--sps", str(heard[0].sps), "--threads", "1"
            subprocess.run([EDGESR, "receive", self._model, name, *options], capture_output=True)
            paths = [Path(name, f"out/{number}/000001.png") for number in range(len(heard))]
            pairs = zip(paths, self._pictures, strict=True)
            return [cv2.PSNR(read_bgr(path), picture) for path, picture in pairs if path.exists()]

    def receiving_ms(self, channel: str, snr_db: float) -> float:
        heard, times = self._heard(channel, snr_db), []
        stream = np.concatenate([air.samples for air in heard])
        for _ in range(5):
            reader = FrameReader(lambda h: self.codec.count(h.size) >> h.halvings, heard[0].sps)
            started = time.thread_time()
            for start in range(0, len(stream), 8192):
                list(reader.feed(stream[start : start + 8192]))
            list(reader.flush())
            times.append(time.thread_time() - started)
        return round(1000 * min(times) / len(heard), 1)

    def figures(self) -> dict[str, Any]:
        symbols, frames = self._symbols[0], self._frames
        layout, started = Layout(Header(1, 1, 0), len(symbols)), time.thread_time()
        for _ in range(20):
            layout.build(symbols)
        sending_ms = 50 * (time.thread_time() - started)
        shaped = [Air(frame, 0, 0).shape().samples for frame in frames]
        over = [np.mean(np.abs(x) ** 2 > 10**0.6 * np.mean(np.abs(x) ** 2)) for x in shaped]
        return {
            "model_id": self.codec.bundle.model_id,
            "samples": len(frames[0]),
            "overhead": round(1 - len(symbols) / len(frames[0]), 4),
            "worst_papr_db": round(max(map(papr_db, frames)), 2),
            "worst_shaped_papr_db": round(max(map(papr_db, shaped)), 2),
            "shaped_share_over_6_db": round(float(np.mean(over)), 4),
            "sending_ms": round(sending_ms, 1),
        }


def resized(pictures: list[np.ndarray], size: Size) -> list[np.ndarray]:
    return [cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in pictures]


def quality_rows(model: str, pictures: list[np.ndarray]) -> Iterator[Row]:
    for ratio, channels in TARGETS_DB.items():
        link = Link(model, pictures, ratio)
        for channel, targets in channels.items():
            snrs_db = [float(snr_db) for snr_db in targets]
            scores = link.scores(channel, snrs_db)
            rivals = link.scores("jpeg", snrs_db) if channel == "awgn" else []
            for (snr_db, least), score, jpeg in zip_longest(targets.items(), scores, rivals):
                beside = f" (JPEG: {jpeg['psnr_db']:.2f})" if jpeg else ""
                met = score["psnr_db"] >= least and not score["missed"]
                what = f"Ratio {ratio}, `{channel}` at {snr_db} dB"
                yield Row(what, f"{score['psnr_db']:.2f} dB{beside}", f"{least} or more", met)


def cost_rows(model: str, pictures: list[np.ndarray]) -> Iterator[Row]:
    link = Link(model, resized(pictures, DEFAULT_SIZE), "1/6")
    papr, overhead = (link.figures()[key] for key in ("worst_papr_db", "overhead"))
    yield Row("PAPR at 320x180", f"{papr} dB", f"{MOST_PAPR_DB} or less", papr <= MOST_PAPR_DB)
    most = f"{MOST_OVERHEAD:.0%} or less"
    yield Row("Framing at 320x180", f"{overhead:.1%}", most, overhead <= MOST_OVERHEAD)
    for channel in "awgn", "echoes", "shaped", "deleted":
        ms, most = link.receiving_ms(channel, 19), f"{MOST_RECEIVING_MS} or less"
        yield Row(f"Receiving 320x180, `{channel}`", f"{ms} ms", most, ms <= MOST_RECEIVING_MS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a codec")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--targets", action="store_true", help="check cbjscc-nano's, on Kodak")
    parser.add_argument("--size", type=parse_size, help="resize each picture to this")
    parser.add_argument("--ratio", help="such as 1/24")
    parser.add_argument("--snr", default="7,13", help="dB; write --snr=-5,7")
    parser.add_argument("--channels", default="bare,jpeg,awgn,echoes", help=", ".join(CHANNELS))
    options = parser.parse_args()
    cv2.setNumThreads(1)
    model, pictures = options.model, [read_bgr(path) for path in find_pictures(options.pictures)]
    if options.targets:
        rows = [*quality_rows(model, pictures), *cost_rows(model, pictures)]
        print(markdown([["", "Measured", "Target", "Met"], *(row.cells() for row in rows)]))
        return
    link = Link(model, resized(pictures, options.size) if options.size else pictures, options.ratio)
    report, snrs = link.figures(), options.snr.split(",")
    for channel in options.channels.split(","):
        report[channel] = dict(zip(snrs, link.scores(channel, list(map(float, snrs))), strict=True))
        if channel in CHANNELS:
            report[channel]["receiving_ms"] = link.receiving_ms(channel, float(snrs[-1]))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
