"""From files to a data set: choose the reader, bring the images to one shape, sort and name."""

import os
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pacutils.errors import InputError
from pacutils.experiments.data import cifar
from pacutils.experiments.data.arrays import read_arrays
from pacutils.experiments.data.dataset import Dataset, Examples, digests, fingerprint
from pacutils.experiments.data.files import Files, list_files, unpack
from pacutils.experiments.data.folders import read_folders, top_folders
from pacutils.experiments.data.parquet import read_parquet
from pacutils.experiments.data.parts import (
    TEST,
    TRAIN,
    VALIDATION,
    divide,
    number_classes,
    number_parts,
)
from pacutils.experiments.data.pixels import resize
from pacutils.experiments.data.source import LEAST_BYTES, Source, check_size, some

#: No scale trains on larger images.
SIDE = 32
RESIZED = "resized to"
#: Files that describe data, and are left out without a note.
DOCUMENTS = re.compile(r"(.*/)?(README|LICEN[CS]E)|.*\.(md|txt|html|json|ya?ml|meta)", re.I)

Reader = Callable[[Files, list[str], Counter[str]], Source]


def decode(files: Files, size: int | None = None) -> Dataset:
    """Read every image of a folder, an archive or a file."""
    with tempfile.TemporaryDirectory(prefix="pacutils-") as scratch, warnings.catch_warnings():
        # About the metadata of image files, and the age of CIFAR-10's pickles.
        warnings.filterwarnings("ignore", module=r"PIL\.|torchvision\.")
        origin = files.origin
        if origin.is_file() and not files.ending(".npz", ".npy", ".parquet"):
            files = _unpacked(origin, Path(scratch, "outer"), origin)
            if not _reader(files) and (inner := files.ending(*cifar.OFFICIAL_ARCHIVES)):
                files = _unpacked(files.folder / inner[0], Path(scratch, "inner"), origin)
        return _read(files, size)


def _unpacked(archive: Path, folder: Path, origin: Path) -> Files:
    folder.mkdir()
    unpack(archive, folder, origin)
    return list_files(folder, origin)


def _reader(files: Files) -> Reader | None:
    if cifar.batch_files(files):
        return cifar.read_batches
    if top_folders(files):
        return read_folders
    if files.ending(".parquet"):
        return read_parquet
    return read_arrays if files.ending(".npz", ".npy") else None


def _read(files: Files, size: int | None) -> Dataset:
    notes: list[str] = []
    conversions: Counter[str] = Counter()
    reader, where = _reader(files), files.origin
    source = reader(files, notes, conversions) if reader else Source()
    if not source.labels:
        raise InputError(
            f"{where} holds no labelled images (found: {some(files.names) or 'no files'}); give "
            "a folder for each of two or more classes, .npz or parquet files, or one archive."
        )
    if unused := [n for n in files.names if n not in source.used and not DOCUMENTS.fullmatch(n)]:
        notes.append(f"Left out, as not images in a class: {some(unused)}.")
    labels, class_names = number_classes(source, where, notes)
    parts = number_parts(source, labels, class_names, where, notes)
    images = _of_one_shape(source, size, where, conversions)
    notes += [f"{n:,} of the {len(images):,} images: {what}." for what, n in conversions.items()]

    ranks = np.unique(digests(images), return_inverse=True)[1]
    divide(parts, ranks, labels, where, notes)
    order, kind = np.lexsort((ranks, labels)), np.dtype((np.uint8, images[0].shape))
    train, validation, test = (
        Examples(np.fromiter((images[row] for row in rows), kind, len(rows)), labels[rows])
        for rows in (order[parts[order] == part] for part in (TRAIN, VALIDATION, TEST))
    )
    if len(validation.labels):
        dataset = Dataset("", fingerprint(train, test, validation), *train, *test, (), *validation)
    else:
        dataset = Dataset("", fingerprint(train, test), *train, *test)
    if dataset.fingerprint in cifar.KNOWN_COPIES:
        class_names = list(cifar.CLASSES)
    name = _name(dataset, where, from_batches=reader is cifar.read_batches)
    return replace(dataset, name=name, class_names=tuple(class_names), notes=tuple(notes))


def _of_one_shape(
    source: Source, size: int | None, where: object, conversions: Counter[str]
) -> list[NDArray[np.uint8]]:
    """Read the images, shrinking each large one at once."""
    images, sizes, count, side = [], Counter[tuple[int, ...]](), len(source.labels), size or SIDE
    check_size(where, count * max(LEAST_BYTES, side**2))
    for image in tqdm(source.images, "Reading images", count, leave=False, disable=None, delay=2):
        sizes[image.shape[1:]] += 1
        if (size or max(image.shape[1:]) > SIDE) and image.shape[1:] != (side, side):
            image = resize(image, side)
        check_size(where, count * image.size)
        images.append(image)
    if len(sizes) > 1:
        images = [each if each.shape[1:] == (side, side) else resize(each, side) for each in images]
    _, height, width = images[0].shape
    if resized := count - sizes[height, width]:
        conversions[f"{RESIZED} {width}×{height} pixels"] = resized

    channels = max(map(len, images))
    if set(sizes) == {cifar.SHAPE[1:]} and cifar.are_its_classes(set(source.labels)):
        channels = max(channels, 3)  # stored runs are keyed by such pixels in three channels
    if grey := sum(len(image) < channels for image in images):
        conversions[f"in grey, repeated over {channels} channels"] = grey
    check_size(where, count * channels * height * width)
    return [each if len(each) == channels else each.repeat(channels, axis=0) for each in images]


def _name(dataset: Dataset, path: Path, *, from_batches: bool) -> str:
    """Only the right fingerprint gives CIFAR-10's name."""
    if dataset.fingerprint in cifar.KNOWN_COPIES:
        return cifar.KNOWN_COPIES[dataset.fingerprint]
    sizes = f"{len(dataset.train_labels)} training and {len(dataset.test_labels)} test images"
    if from_batches:
        return f"CIFAR-10-like, {sizes}"
    name = os.fsencode(path.name).decode(errors="replace")
    if not path.is_dir():
        name = re.sub(r"(\.tar)?\.\w+$", "", name)
    name = " ".join(name.split()) or str(path)
    return f"{name} (unverified, {sizes})" if re.search(r"(?i)cifar\W?_?10(?!\d)", name) else name
