import io
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media import pictures
from edgesr.runtime.media.pictures import (
    pair_paths,
    read_bgr,
    read_picture,
    to_array,
    write_picture,
)
from tests.runtime.support import noise, png_claiming

RGB = noise(13, 7)
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")


def touch(folder, *names):
    for name in names:
        write_picture(folder / name, RGB)


@pytest.mark.parametrize(
    "mode, name",
    [
        *(("RGB", name) for name in ("a.PNG", "a b.JPG", "写真.webp", "a.tif", "a.bmp", "a.ppm")),
        *(("L", "a.png"), ("L", "a.jpg"), ("1", "a.png"), ("P", "a.png"), ("P", "a.gif")),
        *(("CMYK", "a.jpg"), ("CMYK", "a.tiff"), ("LA", "a.png"), ("RGBA", "a.png")),
    ],
)
def test_ordinary_files_read_as_bgr(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    expected = np.asarray(Image.open(tmp_path / name).convert("RGB"))[..., ::-1]
    assert np.array_equal(read_bgr(tmp_path / name), expected)
    assert read_picture(tmp_path / name).grey == (mode in ("L", "1", "LA"))


def test_palette_transparency_is_alpha(tmp_path):
    image = Image.fromarray(RGB).quantize(4)
    image.save(tmp_path / "a.png", transparency=2)
    assert np.array_equal(read_picture(tmp_path / "a.png").alpha == 0, np.asarray(image) == 2)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_depth_alpha_and_grey_survive(tmp_path, suffix, channels, dtype):
    pixels = noise(9, 5, channels=channels, dtype=dtype).squeeze()
    path = tmp_path / f"a{suffix}"
    write_picture(path, pixels)
    assert np.array_equal(to_array(read_picture(path)), pixels)
    level = pixels.reshape(5, 9, -1)[..., 0] / np.iinfo(dtype).max * 255
    assert np.abs(read_bgr(path)[..., 0] - level).max() < 0.51


@pytest.mark.parametrize("suffix", pictures.PICTURE_SUFFIXES)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_format_takes_any_picture_in_the_right_colours(tmp_path, suffix, dtype):
    top = np.iinfo(dtype).max
    write_picture(tmp_path / f"a{suffix}", np.full((5, 9, 4), (0, top // 2, top, top), dtype))
    colour = np.array(Image.open(tmp_path / f"a{suffix}").convert("RGB").getpixel((4, 2)))
    assert np.abs(colour - (255, 127, 0)).max() <= 3


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(tmp_path / f"a{suffix}", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / f"a{suffix}")))
    assert expected.shape[:2] == ((13, 7) if orientation > 4 else (7, 13))
    assert np.array_equal(read_bgr(tmp_path / f"a{suffix}"), expected[..., ::-1])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp"])
def test_damaged_exif_is_passed_over(tmp_path, suffix):
    Image.fromarray(RGB).save(tmp_path / f"a{suffix}", exif=b"Exif\0\0not a TIFF header")
    assert read_bgr(tmp_path / f"a{suffix}").shape == RGB.shape


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_colour_profile_is_kept(tmp_path, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (9, 5), (200, 100, 0)).save(tmp_path / "in.png", icc_profile=profile)
    picture = read_picture(tmp_path / "in.png")
    write_picture(tmp_path / f"out{suffix}", to_array(picture), picture.profile)
    written = Image.open(tmp_path / f"out{suffix}")
    assert written.info["icc_profile"] == profile
    assert np.abs(np.array(written.getpixel((1, 1))) - (200, 100, 0)).max() <= 3


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif", "a.bmp", "deep.png"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files_are_refused_by_name(tmp_path, capfd, name, kept):
    path = tmp_path / name
    write_picture(path, noise(64, 64, dtype=np.uint16 if name == "deep.png" else np.uint8))
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(EdgesrError, match=f"{name} is cut short"):
        read_bgr(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [(9000, 9000), (60000, 60000), (40000, 2)])
def test_oversized_claims_are_refused_from_the_header(tmp_path, size):
    (tmp_path / "big.png").write_bytes(png_claiming(*size))
    with pytest.raises(EdgesrError, match=r"big\.png.*limit"):
        read_bgr(tmp_path / "big.png")


def test_float_pictures_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "a.tif"), np.ones((4, 4), np.float32))
    with pytest.raises(EdgesrError, match="8 or 16 bits"):
        read_bgr(tmp_path / "a.tif")


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([".png", ".jpg", ".webp", ".tif", ".bmp", ".gif", ".ppm"]),
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_damaged_bytes_give_a_picture_or_one_error(suffix, changes):
    content = bytearray(pictures.encode_picture(RGB, f"a{suffix}"))
    for place, value in changes:
        content[place % len(content)] = value
    try:
        picture = pictures.decode_picture(io.BytesIO(content), "damaged", max_pixels=10_000)
    except EdgesrError as error:
        assert str(error).startswith("damaged")
    else:
        assert picture.bgr.shape[2] == 3


def test_a_format_too_small_for_the_picture_is_named(tmp_path):
    with pytest.raises(EdgesrError, match=r"Use \.png"):
        write_picture(tmp_path / "a.webp", noise(16384, 1))
    assert not list(tmp_path.iterdir())


def test_folders_are_searched_in_order_without_strays(tmp_path):
    touch(tmp_path, "b.PNG", "a/c.jpg", "._b.png", ".cache/d.png")
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "empty.png").mkdir()
    assert pictures.find_pictures(tmp_path) == [tmp_path / "a/c.jpg", tmp_path / "b.PNG"]
    with pytest.raises(EdgesrError, match="holds no pictures"):
        pictures.find_pictures(tmp_path / "empty.png")


def test_names_are_kept_and_earlier_results_are_not_input(tmp_path):
    touch(tmp_path, "a.png", "a.jpg", "deep/b.png", "out/a.png")
    names = ["a.jpg", "a.png", "deep/b.png"]
    expected = [(tmp_path / name, tmp_path / "out" / name) for name in names]
    assert pair_paths(tmp_path, tmp_path / "out") == expected
    assert pair_paths(tmp_path / "a.png", Path("new"))[0][1] == Path("new/a.png")
    assert pair_paths(tmp_path / "a.png", Path("new.jpg"))[0][1] == Path("new.jpg")


@pytest.mark.parametrize(
    "source, destination",
    [("in", "in"), ("in", "link"), ("in/a.png", "in"), ("in/a.png", "link/a.png"), ("in", ".")],
)
def test_no_output_is_an_input(tmp_path, source, destination):
    touch(tmp_path, "in/a.png", "in/in/a.png")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(EdgesrError, match="would be overwritten"):
        pair_paths(tmp_path / source, tmp_path / destination)
