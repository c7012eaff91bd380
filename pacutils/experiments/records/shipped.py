"""The read-only records that come with the package: a folder and a manifest for each scale."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pacutils.errors import InputError
from pacutils.experiments.analysis.results import ExperimentResults
from pacutils.experiments.plan.protocol import Cell
from pacutils.experiments.records.store import NewerFormatError, RecordStore, RunRecord, read_record

SHIPPED_FOLDER = Path(__file__).with_name("shipped_records")
MANIFEST_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Which runs are shipped at one scale, and on what data they ran."""

    data: str
    fingerprint: str
    revision: int
    #: The keys of each experiment's finished runs.
    experiments: dict[str, list[str]]
    #: The SHA-256 digest of each record's file.
    digests: dict[str, str]

    def to_json(self) -> str:
        """Return the text of ``manifest.json``."""
        return json.dumps({"format": MANIFEST_FORMAT} | asdict(self), indent=1) + "\n"


def shipped_store(scale: str) -> RecordStore:
    """Return the folder of a scale's shipped records. It need not exist."""
    return RecordStore(SHIPPED_FOLDER / scale)


def manifest_path(scale: str) -> Path:
    """Return where a scale's manifest is, or would be."""
    return shipped_store(scale).folder / "manifest.json"


def read_manifest(scale: str) -> Manifest | None:
    """Return a scale's manifest, or None if nothing is shipped at that scale."""
    path = manifest_path(scale)
    try:
        content = json.loads(path.read_bytes())
        is_newer = content.pop("format") > MANIFEST_FORMAT
        if not is_newer:
            return Manifest(**content)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged; reinstall pacutils.") from error
    raise NewerFormatError(f"{path} was written by a newer pacutils; upgrade to read it.")


def file_digest(path: Path) -> str:
    """Return the digest that the manifest keeps of a record."""
    # Git may check a text file out with Windows line ends.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def shipped_records(scale: str) -> list[RunRecord]:
    """Return the records of a scale, each checked against the manifest."""
    manifest = read_manifest(scale)
    records = []
    for key, digest in (manifest.digests if manifest else {}).items():
        path = shipped_store(scale).record_path(key)
        if not path.is_file() or file_digest(path) != digest:
            raise InputError(f"The shipped record {path} is lost or altered; reinstall pacutils.")
        records.append(read_record(path))
    return records


def results_from_shipped(name: str, cells: Sequence[Cell]) -> ExperimentResults:
    """Return what the shipped records show of these cells."""
    manifest = read_manifest(cells[0].scale)
    records = {record.settings: record for record in shipped_records(cells[0].scale)}
    return ExperimentResults(
        name,
        cells,
        records.get,
        data=manifest.data if manifest else "no shipped records",
        fingerprint=manifest.fingerprint if manifest else "",
        precision=next((record.precision for record in records.values()), "float32"),
    )
