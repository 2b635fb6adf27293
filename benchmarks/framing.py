"""The symbol link through `edgesr send`, a simulated channel and `edgesr receive`.

    python -m benchmarks.framing MODEL PICTURES [--size 320x180] [--snr=-5,7] [--channels a,b]

The receiver gets no metadata. PSNR is of 8-bit RGB, averaged over the pictures that were found.
"bare" is the codec's symbols in noise, with no framing. CPU time is that of finding, synchronising
and equalising a frame within a stream, at the last SNR, in the best of three runs. Prints JSON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgesr.export.locate import locate
from edgesr.runtime.common.limits import parse_size
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.media.pictures import find_pictures, read_bgr
from edgesr.runtime.radio.header import Header, model_tag
from edgesr.runtime.radio.layout import Layout, papr_db
from edgesr.runtime.radio.reader import FrameReader

GNU_RADIO = ["/usr/bin/python3", Path(__file__).parents[1] / "examples" / "gnuradio_loopback.py"]
CARRIER, DC, IMAGE, PPM = 0.013, 0.1, 0.1j, 80
PACKET, LOSS = 1024, 0.1
ROLL_OFF, FINE = 0.35, 4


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
        packets = self._random.permutation(count) >= round(LOSS * count)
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
    "twin": lambda air: air.echoes({16: 1}).noise().tune(IMAGE),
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


def edgesr(*arguments: object) -> None:
    """A frame that is not found fails the command, and shows as a missing picture."""
    subprocess.run([sys.executable, "-m", "edgesr", *map(str, arguments)], capture_output=True)


def sent_frames(model: str, pictures: list[np.ndarray], folder: Path) -> list[np.ndarray]:
    for number, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{number}.png"), picture)
    edgesr("send", model, folder, "--out", folder / "air", "--threads", 1)
    return [np.fromfile(folder / f"air/{n}.sigmf-data", np.complex64) for n in range(len(pictures))]


def version_1_frame(codec: Codec, picture: np.ndarray) -> np.ndarray:
    header = Header(picture.shape[1], picture.shape[0], model_tag(codec.bundle.model_id), 1)
    layout = Layout(header, codec.count(header.size))
    return layout.frame(codec.encode(picture)) / layout.power**0.5


def received(model: str, heard: list[Air], pictures: list[np.ndarray]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, air in enumerate(heard):
            air.samples.tofile(folder / f"{number}.sigmf-data")
        out = folder / "out"
        edgesr("receive", model, folder, "--out", out, "--sps", heard[0].sps, "--threads", 1)
        paths = [out / str(number) / "000001.png" for number in range(len(heard))]
        pairs = zip(paths, pictures, strict=True)
        scores = [cv2.PSNR(read_bgr(path), picture) for path, picture in pairs if path.exists()]
    return {"psnr_db": round(float(np.mean(scores or [0])), 2), "missed": len(heard) - len(scores)}


def receiving_ms(codec: Codec, heard: list[Air]) -> float:
    reader = FrameReader(lambda header: codec.count(header.size), heard[0].sps)
    stream, started = np.concatenate([air.samples for air in heard]), time.thread_time()
    for start in range(0, len(stream), 8192):
        list(reader.feed(stream[start : start + 8192]))
    list(reader.flush())
    return round(1000 * (time.thread_time() - started) / len(heard), 1)


def frame_figures(codec: Codec, picture: np.ndarray, frames: list[np.ndarray]) -> dict[str, Any]:
    symbols = codec.encode(picture)
    layout, started = Layout(Header(1, 1, 0), len(symbols)), time.thread_time()
    for _ in range(20):
        layout.build(symbols)
    sending_ms = 50 * (time.thread_time() - started)
    shaped = [Air(frame, 0, 0).shape().samples for frame in frames]
    over = [np.mean(np.abs(each) ** 2 > 10**0.6 * np.mean(np.abs(each) ** 2)) for each in shaped]
    return {
        "samples": len(frames[0]),
        "overhead": round(1 - len(symbols) / len(frames[0]), 4),
        "worst_papr_db": round(max(map(papr_db, frames)), 2),
        "worst_shaped_papr_db": round(max(map(papr_db, shaped)), 2),
        "shaped_share_over_6_db": round(float(np.mean(over)), 4),
        "sending_ms": round(sending_ms, 1),
    }


def bare_db(codec: Codec, picture: np.ndarray, snr_db: float, seed: int) -> float:
    noisy = Air(codec.encode(picture), snr_db, seed).noise().samples
    return cv2.PSNR(picture, codec.decode(noisy, (picture.shape[1], picture.shape[0])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a codec")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--size", type=parse_size, help="resize each picture to this")
    parser.add_argument("--snr", default="7,13", help="dB; write --snr=-5,7")
    parser.add_argument("--channels", default="bare,awgn,echoes", help=", ".join(CHANNELS))
    parser.add_argument("--version-1", action="store_true", help="send frames of version 1")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    pictures = [read_bgr(path) for path in find_pictures(options.pictures)]
    if options.size:
        pictures = [cv2.resize(p, options.size, interpolation=cv2.INTER_AREA) for p in pictures]
    with Codec(locate(options.model), threads=1) as codec, tempfile.TemporaryDirectory() as folder:
        if options.version_1:
            frames = [version_1_frame(codec, picture) for picture in pictures]
        else:
            frames = sent_frames(options.model, pictures, Path(folder))
        report = {"model_id": codec.bundle.model_id, **frame_figures(codec, pictures[0], frames)}
        for name in options.channels.split(","):
            report[name] = row = {}
            for snr in map(float, options.snr.split(",")):
                if name == "bare":
                    scores = [bare_db(codec, p, snr, seed) for seed, p in enumerate(pictures)]
                    row[f"{snr:g}"] = {"psnr_db": round(float(np.mean(scores)), 2)}
                    continue
                heard = [CHANNELS[name](Air(x, snr, seed)) for seed, x in enumerate(frames)]
                row[f"{snr:g}"] = received(options.model, heard, pictures)
            if name != "bare":
                row["receiving_ms"] = min(receiving_ms(codec, heard) for _ in range(3))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
