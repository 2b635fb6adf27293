"""Pictures as people save them."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.stamps import png_chunk
from edgesr.runtime.media.pictures import (
    decode_picture,
    encode_picture,
    find_pictures,
    pair_paths,
    read_picture,
    to_array,
)
from tests.runtime.support import noise


def png(rows, width, bits, kind, **chunks):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, len(rows), bits, kind, 0, 0, 0))
    extra = b"".join(png_chunk(name.encode(), data) for name, data in chunks.items())
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    content = b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND", b"")
    return decode_picture(io.BytesIO(content), "a.png")


def words(*values):
    return struct.pack(f">{len(values)}H", *values)


@pytest.mark.parametrize(
    "row, bits, kind, key",
    [
        (words(1000, 1001), 16, 0, words(1000)),
        (words(1, 2, 3, 3, 2, 1), 16, 2, words(1, 2, 3)),
        (bytes([7, 8]), 8, 0, words(7)),
        (bytes([1, 2, 3, 3, 2, 1]), 8, 2, words(1, 2, 3)),
        (b"\x56", 4, 0, words(5)),
        (b"\x60", 2, 0, words(1)),
        (b"\x80", 1, 0, words(1)),
    ],
)
def test_a_transparent_value_is_alpha_at_any_depth(row, bits, kind, key):
    picture = png([row], 2, bits, kind, tRNS=key)
    assert picture.alpha.tolist() == [[0, 65535 if bits == 16 else 255]]
    assert picture.alpha.dtype == picture.bgr.dtype


def test_gamma_is_applied_unless_it_is_the_screens():
    def grey(gamma, **others):
        return png([bytes([55] * 3)], 1, 8, 2, gAMA=struct.pack(">I", gamma), **others).bgr[0, 0, 0]

    assert grey(100_000) == round(255 * (55 / 255) ** (1 / 2.2))
    assert grey(45455) == grey(100_000, sRGB=b"\0") == 55


def test_16_bit_grey_keeps_its_values_and_its_gamma():
    picture = png([words(7400)], 1, 16, 0, gAMA=struct.pack(">I", 100_000))
    written = Image.open(io.BytesIO(encode_picture(to_array(picture), "a.png", picture.profile)))
    assert (written.getpixel((0, 0)), written.info["gamma"]) == (7400, 1.0)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "predictor": True}])
def test_cmyk_with_alpha(tmp_path, options):
    inks = np.full((4, 6, 5), (0, 255, 255, 0, 255), np.uint8)
    inks[:, :3, 4] = 0
    layout = {"photometric": "separated", "extrasamples": ["unassalpha"], "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", inks, **layout, **options)
    picture = read_picture(tmp_path / "a.tif")
    assert (picture.bgr == (0, 0, 255)).all() and np.array_equal(picture.alpha, inks[..., 4])


def test_16_bit_grey_with_alpha_in_a_tiff(tmp_path):
    pixels = noise(6, 4, channels=2, dtype=np.uint16)
    layout = {"photometric": "minisblack", "extrasamples": ["unassalpha"], "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", pixels, **layout)
    picture = read_picture(tmp_path / "a.tif")
    assert np.array_equal(np.dstack([picture.bgr[..., 1], picture.alpha]), pixels)


def test_avif_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (32, 16), (200, 100, 0)).save(tmp_path / "a.avif", exif=exif)
    bgr = read_picture(tmp_path / "a.avif").bgr
    assert bgr.shape == (32, 16, 3) and np.abs(bgr - np.array([0, 100, 200])).max() <= 3


def test_a_format_without_alpha_shows_white_behind_it():
    pixels = np.full((2, 2, 4), (0, 255, 0, 51), np.uint8)
    flat = decode_picture(io.BytesIO(encode_picture(pixels, "a.ppm")), "a.ppm")
    assert (flat.bgr == (204, 255, 204)).all()


def test_no_picture_in_a_folder_is_passed_over_in_silence(tmp_path, caplog):
    folder, content = tmp_path / "in", encode_picture(noise(4, 4), "a.png")
    (folder / "out").mkdir(parents=True)
    for name in ("a.png", "IMG_1", ".b.png", "c.HEIC", "d.dng", "out/a.png", "out/mine.png"):
        (folder / name).write_bytes(content)
    (folder / "notes.txt").write_text("no picture")
    (folder / "more").symlink_to(tmp_path)
    frames = [Image.new("L", (4, 4), level) for level in (0, 9)]
    frames[0].save(folder / "pages.tif", save_all=True, append_images=frames[1:])
    found = [path.name for path, _ in pair_paths(folder, folder / "out")]
    assert found == ["a.png", "c.HEIC", "d.dng", "pages.tif"]
    for name in ("c.HEIC", "d.dng"):
        with pytest.raises(EdgesrError, match=f"{name} cannot be read.*Convert"):
            read_picture(folder / name)
    read_picture(folder / "pages.tif")
    find_pictures(folder)
    assert len(caplog.messages) == 5
    assert all(name in caplog.text for name in ("IMG_1", ".b.png", "more", "mine.png", "pages"))
