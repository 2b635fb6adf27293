"""Copies sources to sinks with no model, on any Python. The argument is a JSON list of jobs.

A job is [SOURCE, DEST] or [SOURCE, DEST, OPTIONS]. Each prints one line of JSON.
"""

import json
import logging
import sys

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media import libraries
from edgesr.runtime.media.locations import parse_sink, parse_source
from edgesr.runtime.media.sinks import open_sink
from edgesr.runtime.media.sources import open_source
from edgesr.runtime.streaming.job import stream


def pretend_to_be_a_jetson():
    """Other software codecs stand where the hardware's elements would."""
    from edgesr.runtime.media.gstreamer import reading, writing

    libraries.board_name = lambda: "NVIDIA Jetson Nano"
    reading.HARDWARE_DECODER = "avdec_h264 max-threads=1 ! videobalance saturation=0"
    writing.HARDWARE_ENCODER = "openh264enc bitrate={bitrate} gop-size={keyframes}"
    writing.HARDWARE_SLICES = ""


def copy(origin, destination, frames=None, jetson=False, hardware=False, bitrate=None):
    if jetson:
        pretend_to_be_a_jetson()
    with open_source(parse_source(origin), hardware=hardware) as source:
        sink = open_sink(parse_sink(destination), source, bitrate=bitrate)
        return stream(source, lambda frame: frame, lambda _: sink, frames)[0]


logging.basicConfig(level="INFO")
for job in json.loads(sys.argv[1]):
    try:
        report = copy(*job[:2], **dict(*job[2:]))
    except EdgesrError as error:
        report = {"error": str(error)}
    print(json.dumps(report), flush=True)
