"""A radio channel in plain numpy, sharing no code with the receiver."""

import math

import numpy as np

from edgesr.runtime.radio.header import Header, model_tag
from edgesr.runtime.radio.layout import Layout
from edgesr.runtime.radio.reader import FrameReader

MODEL_ID = "c0de0123456789ab"
# The error of cutting a Gaussian signal at twice its RMS, once its gain is made up for (Bussgang).
CLIPPING = (1 - math.exp(-4)) / (1 - math.exp(-4) + math.pi**0.5 * math.erfc(2)) ** 2 - 1


def count_of(size, halvings=0):
    """As cbjscc-nano: 32 symbols for each 8x8 block."""
    return (32 >> halvings) * -(-size[0] // 8) * -(-size[1] // 8)


def gaussian(random, count):
    return (random.standard_normal(2 * count) * 0.5**0.5).astype(np.float32).view(np.complex64)


def transmit(random, size=(320, 180), model_id=MODEL_ID, **fields):
    """Symbols as unequal in power as a codec's, and their frame."""
    count, cells = count_of(size, fields.get("halvings", 0)), count_of(size) // 32
    symbols = gaussian(random, count) * (1 + np.arange(count) // cells) ** -0.6
    symbols[:cells] += 1
    symbols = (symbols / np.sqrt(np.mean(np.abs(symbols) ** 2))).astype(np.complex64)
    layout = Layout(Header(*size, model_tag(model_id), **fields), count)
    if layout.header.version == 1:  # as edgesr used to send
        return symbols, layout.frame(symbols) * layout.power**-0.5
    return symbols, layout.build(symbols)


def random_taps(random, sizes):
    """`sizes` maps each path's delay to its size. Phases are random, and the total power is 1."""
    taps = np.zeros(max(sizes) + 1, complex)
    taps[list(sizes)] = list(sizes.values()) * np.exp(2j * np.pi * random.random(len(sizes)))
    return taps / np.linalg.norm(taps)


def possible_db(snr_db, version=2, taps=(1,), lost=0.0):
    """The symbols' SNR behind an ideal linear equaliser that is told the channel.

    In version 1 it is of the symbols that arrived. In version 2 a loss is noise to them all.
    """
    if version == 1:
        return snr_db
    snrs = np.abs(np.fft.fft(taps, 1024)) ** 2 * 10 ** (snr_db / 10)
    kept = (1 - lost) * np.mean(snrs / (1 + snrs))
    return -10 * np.log10((1 - kept) / kept + CLIPPING)


def resample(samples, delay=0.0, ppm=0.0, sps=1, rolloff=0.0):
    """Raised-cosine pulses, read by another clock: a fine grid by FFT, then straight lines."""
    fine, padded = 32, np.pad(samples, 200)
    padded = np.pad(padded, (0, -len(padded) % 1024))
    frequency = np.abs(np.fft.fftfreq(fine * len(padded), 1 / fine))
    edge = np.clip((frequency - 0.5) / max(rolloff, 1e-9), -0.5, 0.5)
    spectrum = np.tile(np.fft.fft(padded), fine) * (1 - np.sin(np.pi * edge)) / 2
    wave = np.fft.ifft(spectrum) * fine
    count = int((len(samples) + delay + 20) * sps * (1 + ppm * 1e-6))
    places = ((np.arange(count) / sps - delay) / (1 + ppm * 1e-6) + 200) * fine
    return np.interp(places, np.arange(len(wave)), wave)


def disturb(random, samples, snr_db=None, carrier=0.0, gain=1.0):
    """`snr_db` is against a power of 1 before `gain`; `carrier` is in cycles a sample."""
    if snr_db is not None:
        samples = samples + gaussian(random, len(samples)) * 10 ** (-snr_db / 20)
    turn = np.exp(2j * np.pi * carrier * np.arange(len(samples)))
    return (samples * gain * turn).astype(np.complex64)


def new_reader(**options):
    return FrameReader(lambda header: count_of(header.size, header.halvings), **options)


def read_all(samples, piece=None, **options):
    reader = new_reader(**options)
    piece = piece or max(len(samples), 1)
    frames = []
    for start in range(0, len(samples), piece):
        frames += reader.feed(samples[start : start + piece])
    return [*frames, *reader.flush()]


def snr_of(frame, symbols):
    """In dB, over the symbols that were not erased."""
    kept = frame.symbols != 0
    return -10 * np.log10(np.mean(np.abs(frame.symbols - symbols)[kept] ** 2) + 1e-20)
