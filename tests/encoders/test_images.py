import numpy as np
import pytest
from PIL import Image

from adapter.encoders.images import list_files, read_image

RED = Image.new("RGB", (8, 8), (255, 0, 0))


@pytest.mark.parametrize(
    ("image", "name", "options", "colour"),
    [
        (Image.new("L", (8, 8), 90), "grey.png", {}, (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "grey16.png", {}, (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "grey16.pgm", {}, (90, 90, 90)),
        (RED.convert("P"), "palette.gif", {}, (255, 0, 0)),
        (RED.convert("CMYK"), "print.JPG", {}, (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "clear.png", {}, (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "half.png", {}, (127, 127, 127)),
        (Image.new("P", (8, 8)), "keyed.png", {"transparency": 0}, (255, 255, 255)),
    ],
)
def test_every_mode_is_read_as_a_viewer_shows_it(image, name, options, colour, tmp_path):
    image.save(tmp_path / name, **options)
    np.testing.assert_allclose(read_image(tmp_path / name).getpixel((4, 4)), colour, atol=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tiff", "a.webp", "a.HEIC", "a.avif"])
def test_a_photo_taken_sideways_is_turned_upright(name, tmp_path):
    upright = Image.linear_gradient("L").resize((32, 64)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif.tobytes())
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name), int), np.asarray(upright), atol=8)


def test_a_thin_strip_is_refused_before_it_is_enlarged():
    with pytest.raises(ValueError, match="500 times"):
        read_image(Image.new("L", (1, 100_000)))


def test_files_are_listed_once_through_links_and_not_from_hidden_folders(tmp_path):
    for name in "b/2.png", "a.png", ".thumbnails/a.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b")
    assert list_files(tmp_path) == [tmp_path / "a.png", tmp_path / "b/2.png"]
