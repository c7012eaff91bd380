"""Labelled images in an order, and with a fingerprint, that depend on their content alone."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Examples(NamedTuple):
    """Images and their labels."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images in parts, each sorted by label and then by a digest of the pixels.

    Attributes
    ----------
    name
        What the images are, such as ``"CIFAR-10"``.
    fingerprint
        A digest of the pixels and labels. It is the same whatever container held them.
    train_images, test_images
        ``uint8`` arrays of shape (examples, channels, height, width), from 0 to 255.
    train_labels, test_labels
        ``int64`` arrays of class numbers. They are sorted, so shuffle before splitting.
    class_names
        The name of each class number, where the source has names.
    validation_images, validation_labels
        The source's own validation part, or one held out because training images repeat. If None,
        a run takes its own from the training part.
    notes
        A sentence for each thing that loading converted, left out or decided.

    Examples
    --------
    >>> from pacutils.experiments.data import load_digits
    >>> load_digits().train_images.shape[1:]
    (1, 8, 8)
    """

    name: str
    fingerprint: str
    train_images: NDArray[np.uint8] = field(repr=False)
    train_labels: NDArray[np.int64] = field(repr=False)
    test_images: NDArray[np.uint8] = field(repr=False)
    test_labels: NDArray[np.int64] = field(repr=False)
    class_names: tuple[str, ...] = field(default=(), repr=False)
    validation_images: NDArray[np.uint8] | None = field(default=None, repr=False)
    validation_labels: NDArray[np.int64] | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)


def digests(images: Iterable[NDArray[np.uint8]]) -> NDArray[np.bytes_]:
    """Return the SHA-256 digest of each image's pixels."""
    return np.fromiter((hashlib.sha256(image.tobytes()).digest() for image in images), "S32")


def in_canonical_order(examples: Examples) -> Examples:
    """Sort by label, then by the digest of the pixels."""
    order = np.lexsort((digests(examples.images), examples.labels))
    return Examples(np.ascontiguousarray(examples.images[order]), examples.labels[order])


def fingerprint(train: Examples, test: Examples, validation: Examples | None = None) -> str:
    """Digest shapes, pixels and labels. Stored runs are keyed by it, so it must never change."""
    digest = hashlib.sha256()
    for images, labels in (train, test) if validation is None else (train, test, validation):
        digest.update(np.array(images.shape, dtype="<i8").tobytes())
        digest.update(np.ascontiguousarray(images).data)
        digest.update(labels.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def assemble(name: str, train: Examples, test: Examples) -> Dataset:
    """Make a data set from examples in any order."""
    train, test = in_canonical_order(train), in_canonical_order(test)
    return Dataset(name, fingerprint(train, test), *train, *test)
