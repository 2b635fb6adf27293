#!/usr/bin/python3
"""A simulated radio between `edgesr send` and `edgesr receive`, from GNU Radio's stock blocks.

    ZMQ SUB Source -> Throttle -> root raised cosine, x4 -> [Frequency Selective Fading Model]
                   -> Channel Model -> [HW Impairments] -> matched filter, /2 -> ZMQ PUB Sink

Run it with the Python that has GNU Radio (Debian: `apt install gnuradio`), and beside it:

    edgesr receive cbjscc-nano tcp://127.0.0.1:5556 --sps 2 --out received.mp4 --timeout 10
    edgesr send cbjscc-nano video.mp4 --size 320x180 --out tcp://127.0.0.1:5555

Given two .cf32 files as --source and --sink, it turns one into the other and ends.

For real radios, cut it in two at the channel's blocks, put a radio's sink and source there, drop
the Throttle, and scale the shaped samples by 0.65 so that their peaks fit the converter.
"""

import argparse
import math
import signal

from gnuradio import blocks, channels, gr, zeromq
from gnuradio import filter as filters

SPS = 4
RECEIVER_SPS = 2  # at 1, a clock that is off would alias the pulse's roll-off beyond repair
ROLL_OFF = 0.35
SPAN = 16  # symbols
PATHS = {0.5: 0.86, 2.8: 0.42, 7.1: 0.25, 14.6: 0.15}  # delay in symbols: size
TIMEOUT_MS = 100
QUEUE = 16  # messages; a long queue only makes a camera's frames older


def pulse() -> list[float]:
    """Unit energy, so that the noise voltage alone sets the SNR of a symbol."""
    taps = filters.firdes.root_raised_cosine(1, SPS, 1, ROLL_OFF, SPAN * SPS + 1)
    norm = math.hypot(*taps)
    return [tap / norm for tap in taps]


def channel(options: argparse.Namespace) -> list[gr.basic_block]:
    chain = []
    if options.doppler is not None:
        delays, sizes = [SPS * delay for delay in PATHS], list(PATHS.values())
        doppler = options.doppler / (SPS * options.symbol_rate)
        # The first path is Rician with K = 4, and the others are Rayleigh.
        fading = 8, doppler, True, 4.0, options.seed, delays, sizes, SPS * 16
        chain.append(channels.selective_fading_model(*fading))
    chain.append(
        channels.channel_model(
            noise_voltage=10 ** (-options.snr / 20),
            frequency_offset=options.carrier / SPS,
            epsilon=1 / (1 + options.ppm * 1e-6),
            taps=[0.6 + 0.8j],
            noise_seed=options.seed,
        )
    )
    if options.impairments:
        flaws = {"magbal": 1, "phasebal": 5, "i_ofs": 0.1, "q_ofs": -0.05, "beta": -0.03}
        chain.append(channels.impairments(phase_noise_mag=-10, **flaws))
    return chain


def build(options: argparse.Namespace, is_live: bool) -> gr.top_block:
    item = gr.sizeof_gr_complex
    if is_live:
        source = zeromq.sub_source(item, 1, options.source, TIMEOUT_MS, False, QUEUE)
        head = [source, blocks.throttle(item, options.symbol_rate)]
        sink = zeromq.pub_sink(item, 1, options.sink, TIMEOUT_MS, False)
    else:
        head, sink = (
            [blocks.file_source(item, options.source)],
            blocks.file_sink(item, options.sink),
        )
    graph = gr.top_block("edgesr loopback")
    graph.connect(
        *head,
        filters.interp_fir_filter_ccf(SPS, pulse()),
        *channel(options),
        filters.fir_filter_ccf(SPS // RECEIVER_SPS, pulse()),
        sink,
    )
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--source", default="tcp://127.0.0.1:5555", help="the --out of send")
    parser.add_argument("--sink", default="tcp://127.0.0.1:5556", help="the SOURCE of receive")
    parser.add_argument("--symbol-rate", type=float, default=1e6, help="symbols a second")
    parser.add_argument("--snr", type=float, default=10, help="dB")
    parser.add_argument("--carrier", type=float, default=0.01, help="offset, cycles a symbol")
    parser.add_argument("--ppm", type=float, default=100, help="offset of the receiver's clock")
    parser.add_argument("--doppler", type=float, help="add four paths that fade at this many Hz")
    parser.add_argument(
        "--impairments",
        action="store_true",
        help="add phase noise, compression, I/Q imbalance and a DC offset",
    )
    parser.add_argument("--seed", type=int, default=1)
    endings = {signal.SIGINT, signal.SIGTERM}
    options = parser.parse_args()
    if "://" not in options.source:
        build(options, is_live=False).run()
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)  # before GNU Radio's threads inherit it
    graph = build(options, is_live=True)
    graph.start()
    print(f"{options.source} -> {options.sink}. Ctrl-C ends it.", flush=True)
    signal.sigwait(endings)
    graph.stop()
    graph.wait()


if __name__ == "__main__":
    main()
