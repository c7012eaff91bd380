import numpy as np
import pytest

from pacutils.experiments.data import load_images
from tests.experiments.data.copies import assert_refused, encode, load_noted, write

_rng = np.random.default_rng(0)
IMAGES = _rng.integers(0, 256, (15, 3, 6, 9), np.uint8)
LABELS = np.arange(15) % 3


def save(tmp_path, name="mine", **arrays):
    np.savez(tmp_path / name, **arrays)
    return tmp_path / f"{name}.npz"


def as_folder(tmp_path, images):
    content = {f"{LABELS[row]}/{row}.png": encode(image) for row, image in enumerate(images)}
    return load_noted(write(tmp_path / "folder", content))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES.transpose(0, 2, 3, 1),
        np.asfortranarray(IMAGES),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.float16),
        (IMAGES / 255).astype(np.float32),
        IMAGES.astype(">u2"),
    ],
)
def test_any_axes_and_type_give_the_pixels_of_the_folder(tmp_path, images):
    dataset = load_noted(save(tmp_path, images=images, labels=LABELS))
    assert (dataset.name, dataset.fingerprint) == ("mine", as_folder(tmp_path, IMAGES).fingerprint)


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 1), (1, 6, 6), (36,)])
def test_grey_images(tmp_path, shape):
    grey = IMAGES[:, 0, :, :6]
    dataset = load_noted(save(tmp_path, X=grey.reshape(15, *shape), y=LABELS))
    assert dataset.fingerprint == as_folder(tmp_path, grey).fingerprint


def test_large_images_shrink_as_files_do_and_every_channel_is_kept(tmp_path):
    large = _rng.integers(0, 256, (15, 7, 40, 40), np.uint8)
    assert load_noted(save(tmp_path, x=large, y=LABELS)).train_images.shape == (12, 7, 32, 32)
    dataset = load_noted(save(tmp_path, "three", x=large[:, :3], y=LABELS))
    assert dataset.fingerprint == as_folder(tmp_path, large[:, :3]).fingerprint


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"y": LABELS[:, None].astype(float)}, ("0", "1", "2")),
        ({"y": np.eye(3)[LABELS]}, ("0", "1", "2")),
        ({"y": np.array([1, 2, 10])[LABELS]}, ("1", "2", "10")),
        ({"y": np.array(["ant", "bee", "wasp"])[LABELS]}, ("ant", "bee", "wasp")),
        ({"y": np.array([b"ant", b"bee", b"wasp"])[LABELS]}, ("ant", "bee", "wasp")),
        ({"target": LABELS, "target_names": ["low", "mid", "high"]}, ("low", "mid", "high")),
    ],
)
def test_kinds_of_label(tmp_path, arrays, names):
    dataset = load_noted(save(tmp_path, data=IMAGES, **arrays))
    assert dataset.class_names == names
    assert dataset.fingerprint == as_folder(tmp_path, IMAGES).fingerprint


@pytest.mark.parametrize(
    ("images", "labels"), [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "Y{}")]
)
def test_the_names_of_parts(tmp_path, images, labels):
    arrays = {"weights": LABELS}
    for part, rows in {"train": slice(9), "val": slice(9, 11), "test": slice(11, 15)}.items():
        arrays |= {images.format(part): IMAGES[rows], labels.format(part): LABELS[rows]}
    dataset = load_noted(save(tmp_path, **arrays))
    assert set(map(bytes, dataset.validation_images)) == set(map(bytes, IMAGES[9:11]))
    assert dataset.test_labels.tolist() == [0, 1, 2, 2]
    assert dataset.notes == ("Left out, as neither images nor labels: weights.",)


def test_no_image_changes_the_scale_of_another(tmp_path):
    dark = IMAGES[:9] // 128
    arrays = {"x_train": dark.astype(int), "x_test": IMAGES[9:] / 255}
    dataset = load_noted(save(tmp_path, y_train=LABELS[:9], y_test=LABELS[9:], **arrays))
    assert set(map(bytes, dataset.train_images)) == set(map(bytes, dark))
    assert set(map(bytes, dataset.test_images)) == set(map(bytes, IMAGES[9:]))


def test_npy_files(tmp_path):
    (folder := tmp_path / "data").mkdir()
    np.save(folder / "images.npy", IMAGES)
    np.save(folder / "labels.npy", LABELS)
    assert load_noted(folder).fingerprint == as_folder(tmp_path, IMAGES).fingerprint


def test_a_file_for_each_part(tmp_path):
    (folder := tmp_path / "data").mkdir()
    save(folder, "train", images=IMAGES[:9], labels=LABELS[:9])
    save(folder, "test", images=IMAGES[9:], labels=LABELS[9:])
    assert set(map(bytes, load_noted(folder).test_images)) == set(map(bytes, IMAGES[9:]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_test": IMAGES}, "holds the arrays x, x_test, y, and each part needs"),
        ({"images": IMAGES}, "more than one data set"),
        ({"y": LABELS[1:]}, "15 images for 14 labels"),
        ({"y": LABELS.astype(object)}, "pickled Python objects"),
        ({"y": LABELS / 2}, "fractions"),
        ({"y": np.ones((15, 3))}, "not one-hot"),
        ({"y": LABELS - 1}, "unlabelled"),
        ({"y": LABELS * 0}, "only the class 0"),
        ({"y": LABELS + 1, "classes": ["a", "b", "c"]}, "3 class names, but labels from 1 to 3"),
        ({"x": np.where(IMAGES == 7, np.nan, IMAGES)}, "NaN"),
        ({"x": IMAGES.reshape(15, -1)}, r"shape \(15, 162\)"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "is empty"),
        ({"x_test": IMAGES[:, :2], "y_test": LABELS}, "unlike shapes"),
        ({"x": np.where(IMAGES == 7, 9999, IMAGES / 255)}, "values from 0 to 9999.* np.clip"),
        ({"x": np.where(IMAGES == 7, 2, IMAGES / 255)}, "values from 0 to 2"),
        ({"x": np.where(IMAGES == 7, np.inf, IMAGES)}, "values from 0 to inf"),
        ({"x": IMAGES / 127.5 - 1}, "values from -1 to 1"),
        ({"x": IMAGES.astype(np.uint16) * 16}, "values from 0 to 4080"),
    ],
)
def test_bad_arrays(tmp_path, cache, arrays, message):
    path = save(tmp_path, **{"x": IMAGES, "y": LABELS} | arrays)
    assert_refused(path, cache, message, load_images)


@pytest.mark.parametrize("kept", [0, 10, -200])
@pytest.mark.parametrize("suffix", ["npz", "npy"])
def test_a_truncated_file(tmp_path, cache, suffix, kept):
    path = tmp_path / f"images.{suffix}"
    {"npz": np.savez, "npy": np.save}[suffix](path, IMAGES)
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(path, cache, "truncated or damaged", load_images)
