import tarfile

import numpy as np
import pytest

from pacutils.experiments import RunSettings
from pacutils.experiments.data import load_images
from pacutils.experiments.data.loaders import load_data
from pacutils.experiments.training.splits import make_splits
from tests.experiments.data.copies import assert_refused, encode, load_noted, write


def tree(*folders, each=2):
    """Different images in each folder, whatever the folders are called."""
    rng = np.random.default_rng(0)
    return {
        f"{folder}/{index}.png": encode(rng.integers(0, 256, (3, 6, 9), np.uint8))
        for folder in folders
        for index in range(each)
    }


def parts(*names, classes=("cat", "dog")):
    return tree(*(f"{name}/{label}" for name in names for label in classes))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("a/b/train", "a/b/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_data/training_set", "training_data/test_set"),
        ("test/train", "test/test"),
    ],
)
def test_the_usual_names_of_parts(tmp_path, train, test):
    plain = load_noted(write(tmp_path / "plain", parts("train", "test")))
    dataset = load_noted(write(tmp_path / "my pets.v2.tar.gz", parts(train, test)))
    assert (dataset.name, dataset.class_names, dataset.notes) == ("my pets.v2", ("cat", "dog"), ())
    assert dataset.train_images.shape == dataset.test_images.shape == (4, 3, 6, 9)
    assert dataset.fingerprint == plain.fingerprint


def test_a_validation_part_is_kept_cached_and_fingerprinted(tmp_path):
    without = load_noted(write(tmp_path / "two", parts("train", "test")))
    path = write(tmp_path / "three", parts("train", "test", "val"))
    assert without.validation_images is None
    for dataset in (load_noted(path), load_noted(path)):
        assert dataset.validation_images.shape == (4, 3, 6, 9)
        assert dataset.validation_labels.tolist() == [0, 0, 1, 1]
        np.testing.assert_array_equal(dataset.test_images, without.test_images)
        assert dataset.fingerprint != without.fingerprint


def test_a_fifth_is_held_out_by_content_and_copies_stay_together(tmp_path):
    files = tree("bus", "car", "train", each=10) | tree("tram", each=1)
    del files["bus/0.png"]  # the same pixels as the tram
    dataset = load_noted(write(tmp_path / "a", files))
    assert dataset.class_names == ("bus", "car", "train", "tram")
    assert np.bincount(dataset.train_labels).tolist() == [7, 8, 8, 1]
    assert np.bincount(dataset.test_labels).tolist() == [2, 2, 2]
    assert "6 of the 30 images" in dataset.notes[0]
    renamed = {f"top/{name[:-5]}deeper/x{name[-5:]}": files[name] for name in reversed(files)}
    assert load_noted(write(tmp_path / "b.zip", renamed)).fingerprint == dataset.fingerprint
    doubled = load_noted(write(tmp_path / "c", files | {f"{n}.png": files[n] for n in files}))
    assert set(map(bytes, doubled.test_images)) == set(map(bytes, dataset.test_images))
    assert not set(map(bytes, doubled.test_images)) & set(map(bytes, doubled.train_images))
    assert "24 training images repeat others" in doubled.notes[-1]


@pytest.mark.parametrize("test_part", [False, True])
def test_a_run_validates_on_no_copy_of_an_image_that_it_trains_on(tmp_path, test_part):
    files = tree("train/cat", "train/dog", "test/cat", "test/dog", each=20)
    files = {name: image for name, image in files.items() if test_part or "train" in name}
    files |= {f"{n}{i}.png": files[n] for n in files if "train/dog" in n for i in range(3)}
    files |= {f"train/cat/also{i}.png": files[f"train/dog/{i}.png"] for i in range(10)}
    path = write(tmp_path / "oversampled", files)
    for dataset in (load_noted(path), load_noted(path)):
        splits = make_splits(RunSettings.at_scale("smoke", batch_size=8), dataset)
        train, validation, test = (
            {image.numpy().tobytes() for image in part.images}
            for part in (splits.train, splits.validation, splits.test)
        )
        assert set(splits.validation.labels.tolist()) == {0, 1}
        assert len(train | validation | test) == len(train) + len(validation) + len(test)


def test_training_images_that_are_all_copies_leave_nothing_to_validate_on(tmp_path, cache):
    files = tree("train/cat", "train/dog", "test/cat", "test/dog", each=1)
    path = write(tmp_path / "data", files | {f"{name}.png": files[name] for name in files})
    assert_refused(path, cache, "too few different training images", load_images)


def test_a_file_added_again_to_an_archive_counts_once(tmp_path):
    folder = write(tmp_path / "data", files := parts("train", "test"))
    path = write(tmp_path / "a.tar", files | {"train/cat/0.png": b"replaced below"})
    with tarfile.open(path, "a") as archive:
        archive.add(folder / "train/cat/0.png", "train/cat/0.png")
    assert load_noted(path).fingerprint == load_noted(folder).fingerprint


def test_numbered_classes_are_in_numerical_order(tmp_path):
    dataset = load_noted(write(tmp_path / "data", parts("train", "test", classes=(10, 9, 2))))
    assert dataset.class_names == ("2", "9", "10")
    assert dataset.notes == ("The 3 labels from 2 to 10 were renumbered from 0.",)


def test_an_accent_is_one_class_however_it_is_stored(tmp_path):
    files = tree("train/caf\u00e9", "train/tea", "test/cafe\u0301", "test/tea")
    assert load_noted(write(tmp_path / "a.zip", files)).class_names == ("caf\u00e9", "tea")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (tree("photos"), r"no labelled images \(found: photos/0.png"),
        (tree("train", "test"), "no folder gives a class"),
        (tree("train/images", "valid/images"), "only the class images"),
        (tree("cat/train", "cat/test", "dog/train", "dog/test"), "has test, train inside cat/"),
        (parts("a/train", "a/test", "b/train", "b/test"), "give one data set"),
        (parts("train", "val", "validation"), "keep only one each"),
        (parts("train", "test") | tree("samples"), "could be parts or classes"),
        (tree("bus", "tram", "train/day", "train/night"), "classes, rename train/"),
        (parts("bullet train", "test tube", "vase"), "could be parts or classes"),
        (parts("train") | tree("test/unknown"), "no training images of unknown"),
        (parts("train") | tree("test/Cat", "test/dog"), "no training images of Cat"),
        (tree("cat", "dog", each=1), "two different images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_layout_is_refused(tmp_path, cache, files, message):
    assert_refused(write(tmp_path / "data", files), cache, message, load_images)


def test_which_data_a_scale_gets(tmp_path, monkeypatch):
    given, usual = (write(tmp_path / name, tree("cat", "dog")) for name in ("given", "usual"))
    monkeypatch.setenv("PACUTILS_DATA", str(usual))
    assert load_data("smoke", None).name == "scikit-learn digits"
    assert load_data("desk", None, quiet=True).name == "usual"
    with pytest.warns(UserWarning, match="given: There is no labelled test part"):
        assert load_data("smoke", given).name == "given"


@pytest.mark.parametrize(
    ("classes", "inner"),
    [
        (("bus", "train", "tram"), ("/day", "/night")),
        (("bus", "test"), ("/2023", "/2024/may")),
        (("freight train", "night train"), ("/day", "/night")),
        (("bullet train", "report", "test tube"), ("",)),
    ],
)
def test_a_class_may_have_the_name_of_a_part(tmp_path, classes, inner):
    files = tree(*(name + folder for name in classes for folder in inner))
    dataset = load_noted(write(tmp_path / "data", files))
    assert dataset.class_names == classes
    assert len(dataset.train_labels) + len(dataset.test_labels) == len(files)


def test_validation_stands_in_for_a_test_part_without_labels(tmp_path):
    plain = load_noted(write(tmp_path / "plain", parts("train", "test")))
    path = write(tmp_path / "data", parts("train", "valid") | tree("test"))
    for dataset in (load_noted(path), load_noted(path)):
        assert (dataset.fingerprint, dataset.validation_images) == (plain.fingerprint, None)
        assert dataset.notes == (
            "Left out, as not images in a class: test/0.png, test/1.png.",
            "There is no labelled test part, so the validation part serves as one.",
        )


@pytest.mark.parametrize("name", ["train/cat/a.heic", "train/cat/IMG_1", "preview.png", "a.csv"])
def test_a_file_that_is_left_out_is_named(tmp_path, name):
    path = write(tmp_path / "data", parts("train", "test") | {name: b"", "LICENSE": b""})
    assert load_noted(path).notes == (f"Left out, as not images in a class: {name}.",)


def test_an_empty_class_and_one_behind_a_broken_link_are_named(tmp_path):
    path = write(tmp_path / "data", parts("train", "test"))
    (path / "train/elk").mkdir()
    (path / "train/fox").symlink_to(tmp_path / "unmounted")
    assert load_noted(path).notes == ("Left out, as not images in a class: train/elk/, train/fox.",)


@pytest.mark.parametrize(
    "junk",
    [
        "report/desk-75af9a26",
        "figures/paper-0123abcd-bfloat16",
        "pacutils-results/figures",
        "@eaDir/0.png",
        "cat/@eaDir/0.png",
        "#recycle/cat",
        "@Recycle/cat",
    ],
)
def test_what_a_report_or_a_file_server_leaves_is_not_data(tmp_path, junk):
    plain = load_noted(write(tmp_path / "plain", tree("cat", "dog")))
    dataset = load_noted(write(tmp_path / "data", tree("cat", "dog", junk)))
    assert (dataset.fingerprint, dataset.notes) == (plain.fingerprint, plain.notes)


@pytest.mark.parametrize(
    ("original", "copy", "part"),
    [
        ("train/cat", "test/cat", "test"),
        ("train/cat", "test/dog", "test"),
        ("train/cat", "val/cat", "validation"),
        ("test/cat", "val/cat", "validation"),
    ],
)
def test_no_image_is_scored_if_another_part_has_it(tmp_path, original, copy, part):
    plain = load_noted(write(tmp_path / "plain", files := parts("train", "test", "val")))
    files[f"{copy}/copy.png"] = files[f"{original}/0.png"]
    dataset = load_noted(write(tmp_path / "data", files))
    assert dataset.fingerprint == plain.fingerprint
    assert dataset.notes == (f"Left out, as they are in another part too: 1 of the {part} images.",)


def test_a_test_part_that_only_repeats_the_training_part(tmp_path, cache):
    path = write(tmp_path / "data", parts("train") | parts("test"))
    assert_refused(path, cache, "All 4 test images .* in the training part too", load_images)


def test_an_image_in_two_classes_is_not_both_trained_on_and_held_out(tmp_path):
    files = tree("cat", each=30) | dict(list(tree("dog", each=30).items())[9:])
    dataset = load_noted(write(tmp_path / "data", files))
    assert "in another part too" in dataset.notes[1]
    assert not set(map(bytes, dataset.test_images)) & set(map(bytes, dataset.train_images))
