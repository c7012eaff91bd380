"""The user's cache: decoded arrays that only they can read, written whole or not at all."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from pacutils.experiments.data.dataset import Dataset, Examples, fingerprint
from pacutils.experiments.data.files import Files
from pacutils.experiments.data.source import PARTS

# Raise it when the stored arrays, their order or their naming change. It is part of the file's
# name, so two versions of the package can share a cache.
FORMAT_VERSION = 4


def cache_folder() -> Path:
    """Return ``PACUTILS_CACHE``, or else a folder beside torch's own cache."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pacutils")
    return Path(os.environ.get("PACUTILS_CACHE") or usual).expanduser()


@contextmanager
def lock(target: Path) -> Iterator[None]:
    """Be the only process that makes a file."""
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        yield


def cached(files: Files, size: int | None, decode: Callable[[], Dataset]) -> Dataset:
    """Return the files' cached arrays, decoding them if those are missing, stale or damaged."""
    # Users who share a cache cannot read each other's files, so each has their own.
    identity = ascii((os.path.expanduser("~"), files.origin, size))  # noqa: PTH111 (never raises)
    key = hashlib.sha256(identity.encode()).hexdigest()[:16]
    target, stamp = cache_folder() / f"arrays-v{FORMAT_VERSION}-{key}.npz", _stamp(files)
    if dataset := _read(target, stamp):
        return dataset
    try:
        with lock(target):
            # Another process may have finished while this one waited.
            if (dataset := _read(target, stamp)) is None:
                dataset = decode()
                _write(target, stamp, dataset)
    except OSError as error:
        # If the fault was the source's and not the cache's, this raises it again.
        dataset = dataset or decode()
        warnings.warn(
            f"Cannot write to {target.parent} ({error.strerror}), so the images will be decoded "
            "again next time; set PACUTILS_CACHE to a writable folder.",
            stacklevel=4,
        )
    return dataset


def _stamp(files: Files) -> str:
    """Return a digest that changes when the files do, without reading them."""
    digest = hashlib.sha256()
    for name in files.names:
        digest.update(ascii(name).encode())
        with suppress(FileNotFoundError):  # a broken link fails only if it is read
            status = (files.folder / name).stat()
            # The change time notices a copy that kept the size and the modification time.
            digest.update(b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


def _write(target: Path, stamp: str, dataset: Dataset) -> None:
    for earlier in target.parent.glob("arrays-v[12]-*.npz"):  # everyone could read these formats
        with suppress(OSError):
            earlier.chmod(0o600)
    fields = {key: value for key, value in vars(dataset).items() if value is not None}
    draft = target.with_suffix(".tmp")
    try:
        draft.unlink(missing_ok=True)  # of a killed process
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            np.savez(file, stamp=stamp, **fields)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(target: Path, stamp: str) -> Dataset | None:
    try:
        with target.open("rb") as file, np.load(file) as stored:
            if stored["stamp"] != stamp:
                return None
            fields = {
                key: value if key.endswith(("_images", "_labels")) else value.tolist()
                for key, value in stored.items()
                if key != "stamp"
            }
        parts = {
            part: Examples(fields[f"{part}_images"], fields[f"{part}_labels"])
            for part in PARTS
            if f"{part}_images" in fields
        }
        if fields["fingerprint"] != fingerprint(**parts):
            return None
        for key in ("class_names", "notes"):
            fields[key] = tuple(fields[key])
        return Dataset(**fields)
    except Exception:  # whatever is wrong with the file, the cure is to rebuild it
        return None
