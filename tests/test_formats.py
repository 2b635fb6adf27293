"""What docs/formats.md says is enough to read the stored examples without edgesr."""

import hashlib
import struct
import zlib

import cv2
import numpy as np
from safetensors.numpy import load_file

from edgesr.networks.model_file import load_model
from edgesr.runtime.common.stamps import is_stamped
from edgesr.runtime.media.pictures import read_picture
from tests.workstation import ROOT

DATA = ROOT / "tests/data"


def test_a_models_id():
    path = DATA / "model-v1-casr.safetensors"
    weights = b"".join(tensor.tobytes() for _, tensor in sorted(load_file(path).items()))
    assert hashlib.sha256(weights).hexdigest()[:16] == load_model(path).model_id


def test_the_mark_of_lost_pixels():
    path = DATA / "marked-v1.png"
    bgr = cv2.imread(str(path))
    height, width = bgr.shape[:2]
    mark = path.read_bytes().partition(b"edLS")[2].partition(b"edgesr lost 1")[0]
    checksum = zlib.crc32(struct.pack(">II", height, width) + bgr.tobytes())
    assert struct.unpack(">II", mark[-8:]) == (len(mark) - 8, checksum)
    bits = np.unpackbits(np.frombuffer(zlib.decompress(mark[:-8]), np.uint8))
    assert np.array_equal(bits[: height * width].reshape(height, width), read_picture(path).lost)


def test_the_stamp_on_a_result():
    path = DATA / "stamped.png"
    before, _, after = path.read_bytes().partition(struct.pack(">I", 16) + b"edSR")
    assert after[:16] == b"edgesr: %08x" % zlib.crc32(before)
    assert is_stamped(path)
