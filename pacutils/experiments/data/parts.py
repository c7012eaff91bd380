"""Numbering the classes, and dividing the images into parts that share none."""

import re

import numpy as np
from numpy.typing import NDArray

from pacutils.errors import InputError
from pacutils.experiments.data import cifar
from pacutils.experiments.data.source import PARTS, Source, some
from pacutils.experiments.scales import SCALES

TRAIN, VALIDATION, TEST, LEFT_OUT = range(len(PARTS) + 1)
Numbers = NDArray[np.int64]


def number_classes(source: Source, where: object, notes: list[str]) -> tuple[Numbers, list[str]]:
    """Number the labels in numerical order if all are numbers, and else in alphabetical order."""
    names = sorted(set(source.labels))
    if len(names) < 2:
        raise InputError(f"{where} has only the class {some(names)}; two or more are needed.")
    if are_numbers := all(re.fullmatch(r"-?\d+", name) for name in names):
        names.sort(key=int)
    elif cifar.are_its_classes(names):
        names.sort(key=str.lower)
    numbers = {name: number for number, name in enumerate(names)}
    if are_numbers:
        values = [*map(int, names)]
        if {-1, 0} <= set(values):
            raise InputError(f"{where} has the label -1, for unlabelled images; remove them.")
        if source.names and not 0 <= values[0] <= values[-1] < len(source.names):
            raise InputError(
                f"{where} has {len(source.names)} class names, but labels from {names[0]} "
                f"to {names[-1]}; a label is the position of its name, counted from 0."
            )
        if values != [*range(len(names))]:
            notes.append(
                f"The {len(names)} labels from {names[0]} to {names[-1]} were renumbered from 0."
            )
        names = [source.names[value] for value in values] if source.names else names
    return np.array([numbers[label] for label in source.labels], np.int64), names


def number_parts(
    source: Source, labels: Numbers, names: list[str], where: object, notes: list[str]
) -> Numbers:
    """Return each image's part, with a lone part as training and a lone second as the test."""
    parts = np.array([PARTS.index(part) for part in source.parts], np.int64)
    if len(set(source.parts)) == 1:
        parts[:] = TRAIN
    elif TEST not in parts:
        parts[parts == VALIDATION] = TEST
        notes.append("There is no labelled test part, so the validation part serves as one.")
    if unseen := np.setdiff1d(labels, labels[parts == TRAIN]).tolist():
        raise InputError(
            f"{where} has no training images of {some([names[label] for label in unseen])}; "
            "each class needs some, under the same name in every part."
        )
    return parts


def divide(
    parts: Numbers, ranks: Numbers, labels: Numbers, where: object, notes: list[str]
) -> None:
    """Change ``parts`` so that no image is scored if it is trained on. Equal images rank alike."""
    if TEST not in parts:
        _hold_out(TEST, parts, ranks, labels, one_in=5)
        if TEST not in parts:
            raise InputError(f"No class of {where} has two different images; give more.")
        notes.append(
            "There is no labelled test part, so a fifth of each class was held out as one "
            f"({(parts == TEST).sum():,} of the {len(parts):,} images)."
        )
    repeated = _leave_out_repeats(TEST, [TRAIN], parts, ranks, notes)
    if TEST not in parts:
        raise InputError(
            f"All {repeated:,} test images of {where} are in the training part too; "
            "give others, or no test part."
        )
    _leave_out_repeats(VALIDATION, [TRAIN, TEST], parts, ranks, notes)

    # A run draws its validation rows at random, which would part an image from its copies.
    trained = ranks[parts == TRAIN]
    if VALIDATION not in parts and (copies := len(trained) - len(np.unique(trained))):
        one_in = max(5, len(trained) // SCALES["full"].validation_size)
        _hold_out(VALIDATION, parts, ranks, labels, one_in)
        _leave_out_repeats(VALIDATION, [TRAIN], parts, ranks, notes)
        if VALIDATION not in parts:
            raise InputError(f"{where} has too few different training images to validate on.")
        notes.append(
            f"{copies:,} training images repeat others, so {(parts == VALIDATION).sum():,} were "
            "held out as a validation part, each with its copies."
        )


def _hold_out(part: int, parts: Numbers, ranks: Numbers, labels: Numbers, one_in: int) -> None:
    """Move a share of each class's different training images, with their copies, to a part."""
    training = np.flatnonzero(parts == TRAIN)
    order = training[np.argsort(labels[training])]
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        places = np.unique(ranks[rows], return_inverse=True)[1]
        # Not the first, so that a class of one image keeps it for training.
        parts[rows[places % one_in == 1]] = part


def _leave_out_repeats(
    part: int, others: list[int], parts: Numbers, ranks: Numbers, notes: list[str]
) -> int:
    """Leave out the images of a part that the others have too, and return their number."""
    repeated = (parts == part) & np.isin(ranks, ranks[np.isin(parts, others)])
    parts[repeated] = LEFT_OUT
    if count := int(repeated.sum()):
        notes.append(
            f"Left out, as they are in another part too: {count:,} of the {PARTS[part]} images."
        )
    return count
