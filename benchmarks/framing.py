"""What framing costs: samples, PSNR against the bare symbols in the same noise, and CPU time.

    python benchmarks/framing.py MODEL PICTURES [--size 320x180] [--snr -5,1,7,13,19]

The receiver gets no metadata. PSNR is of 8-bit RGB, averaged over pictures. Prints JSON.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from edgesr.runtime.common.limits import parse_size
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.runtime.media.pictures import find_pictures, read_bgr
from edgesr.runtime.radio.header import Header, model_tag
from edgesr.runtime.radio.layout import layout_of, papr_db
from edgesr.runtime.radio.reader import FrameReader

DELAY, CARRIER, GAIN = 300.4, 0.013, 0.05 * np.exp(2j)
PACKET, LOSS = 1024, 0.1


def add_noise(samples: np.ndarray, snr_db: float, random: np.random.Generator) -> np.ndarray:
    spread = np.sqrt(np.mean(np.abs(samples) ** 2) / 2 / 10 ** (snr_db / 10))
    return samples + random.normal(0, spread, 2 * len(samples)).view(complex)


def offset(samples: np.ndarray) -> np.ndarray:
    """Late by a fraction of a symbol, off the carrier, turned and attenuated."""
    padded = np.pad(samples, (0, 1024 + -len(samples) % 1024))
    late = np.fft.ifft(
        np.fft.fft(padded) * np.exp(-2j * np.pi * DELAY * np.fft.fftfreq(len(padded)))
    )
    return late * GAIN * np.exp(2j * np.pi * CARRIER * np.arange(len(late)))


def measure(codec: Codec, bgr: np.ndarray, snrs: list[float], seed: int) -> dict[str, float]:
    """NaN stands for a frame that was not found."""
    size, random = (bgr.shape[1], bgr.shape[0]), np.random.default_rng(seed)
    symbols = codec.encode(bgr)
    layout = layout_of(Header(*size, model_tag(codec.bundle.model_id)), len(symbols))
    started = time.thread_time()
    samples = layout.build(symbols)
    figures = {"cpu_ms/send": 1000 * (time.thread_time() - started)}
    figures |= {"overhead": 1 - len(symbols) / len(samples), "papr_db": papr_db(samples)}
    for snr in snrs:
        noisy = add_noise(samples, snr, random)
        # The bare symbols get the very noise that their samples got, so that chance cancels.
        noise = layout.extract(noisy - samples, np.ones(layout.blocks + 1, np.complex64))
        figures[f"psnr_db/{snr:g}/bare"] = cv2.PSNR(bgr, codec.decode(symbols + noise, size))
        packets = random.permutation(len(samples) // PACKET + 1) >= LOSS * len(samples) // PACKET
        kept = np.repeat(packets, PACKET)[: len(samples)]
        cases = {"framed": noisy, "offset": offset(noisy), "zeroed": noisy * kept}
        for case, heard in (cases | {"deleted": noisy[kept]}).items():
            reader = FrameReader(codec.bundle.model_id, codec.count)
            started = time.thread_time()
            found = [*reader.feed(heard), *reader.flush()]
            figures[f"cpu_ms/receive/{case}"] = 1000 * (time.thread_time() - started)
            psnr = cv2.PSNR(bgr, codec.decode(found[0].symbols, size)) if found else np.nan
            figures[f"psnr_db/{snr:g}/{case}"] = psnr
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a codec's bundle")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--size", type=parse_size, help="resize each picture to this")
    parser.add_argument("--snr", default="-5,1,7,13,19", help="dB; write --snr=-5,7")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    snrs, paths = [float(snr) for snr in options.snr.split(",")], find_pictures(options.pictures)
    columns = defaultdict(list)
    with Codec(read_bundle(options.model), threads=options.threads) as codec:
        for seed, path in enumerate(paths):
            bgr = read_bgr(path)
            if options.size:
                bgr = cv2.resize(bgr, options.size, interpolation=cv2.INTER_AREA)
            for key, value in measure(codec, bgr, snrs, seed).items():
                columns[key].append(value)
    report = {"model": codec.bundle.name, "size": options.size, "pictures": len(paths)}
    for key, values in columns.items():
        found = [value for value in values if not np.isnan(value)]
        report[key] = round(float(np.mean(found)), 4) if found else None
        if len(found) < len(values):
            report[f"{key}/not_found"] = len(values) - len(found)
    costs = (
        np.mean(columns[f"psnr_db/{snr:g}/bare"]) - np.mean(columns[f"psnr_db/{snr:g}/framed"])
        for snr in snrs
    )
    print(json.dumps({**report, "worst_cost_db": round(float(np.max(list(costs))), 3)}, indent=2))


if __name__ == "__main__":
    main()
