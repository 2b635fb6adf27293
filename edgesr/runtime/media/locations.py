"""What a SOURCE or an --out names. It is parsed once, and travels as a Location."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple


class Kind(Enum):
    PATH = "path"
    PIPELINE = "pipeline"
    USB = "usb"
    CSI = "csi"
    UDP = "udp"
    ZEROMQ = "zeromq"
    URL = "url"
    WINDOW = "window"
    PIPE = "pipe"


class Location(NamedTuple):
    kind: Kind
    text: str
    """The path, address, pipeline or camera's number. It may hold a password."""
    name: str
    """For messages, without whatever could be a secret."""

    @property
    def path(self) -> Path:
        return Path(self.text)

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder, or is written as one that is yet to be made."""
        return self.kind is Kind.PATH and (os.path.isdir(self.text) or self.text.endswith(os.sep))


def parse_source(text: str) -> Location:
    if os.path.isfile(text) or os.path.isdir(text):
        return Location(Kind.PATH, text, text)
    device = os.path.realpath(text) if text.startswith("/dev/") else text  # /dev/v4l/by-id/...
    usb = re.fullmatch(r"(?:usb://|(?:v4l2://)?/dev/video)?([0-9]{1,3})", device)
    if usb:
        return Location(Kind.USB, usb.group(1), f"camera {usb.group(1)}")
    csi = re.fullmatch(r"csi://([0-9]{1,3})", text)
    return Location(Kind.CSI, csi.group(1), text) if csi else _parse(text)


def parse_sink(text: str) -> Location:
    kind = {"window": Kind.WINDOW, "-": Kind.PIPE}.get(text)
    return Location(kind, text, text) if kind else _parse(text)


def _parse(text: str) -> Location:
    if text.startswith("gst:") or " ! " in text:
        pipeline = re.sub(r"^gst:(//)?", "", text).strip()
        first = re.split(r"[^\w-]", pipeline)[0]
        return Location(Kind.PIPELINE, pipeline, f"the GStreamer pipeline ({first} ...)")
    scheme, separator, rest = text.partition("://")
    if not separator:  # a mistyped address still holds its password
        return Location(Kind.PATH, text, re.sub(r":.*@", ":...@", text))
    # Cameras take passwords before the host, in the query and even in the path.
    host = re.match(r"(?:[\w.-]*|\[[\w:.%]*\])(?::\d+)?(?=[/?#]|$)", rest.rpartition("@")[2])
    unsure = "@" in rest and re.search(r"[/?#]", rest.rpartition("@")[0])
    kind = {"udp": Kind.UDP, "tcp": Kind.ZEROMQ, "ipc": Kind.ZEROMQ}.get(scheme, Kind.URL)
    return Location(kind, text, f"{scheme}://{host.group() if host and not unsure else '...'}")
