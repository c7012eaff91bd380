"""Move records between a results folder and the package data.

    python -m tools.ship_records ship FOLDER      # add the finished runs that the plans use
    python -m tools.ship_records restore FOLDER   # so that `pacutils run` skips the shipped runs

Records are copied byte for byte, and one that is already in place is never replaced.
"""

import argparse
import sys
from pathlib import Path

from pacutils._files import write_atomically
from pacutils.errors import InputError
from pacutils.experiments.analysis.survey import comparable_groups, readable_records
from pacutils.experiments.plan.definitions import EXPERIMENTS, experiment_cells
from pacutils.experiments.plan.protocol import Finder, assess, planned_runs
from pacutils.experiments.records import shipped
from pacutils.experiments.records.store import RecordStore, RunRecord
from pacutils.experiments.settings import TRAINING_REVISION


def planned_keys(scale: str, find: Finder) -> dict[str, list[str]]:
    """Return the keys of the finished runs that each experiment uses."""
    keys = {}
    for name in EXPERIMENTS:
        runs = planned_runs(assess(cell, find) for cell in experiment_cells(name, scale))
        keys[name] = sorted({run.record.key for run in runs if run.record})
    return keys


def ship(folder: Path, scale: str, *, prune: bool = False) -> None:
    """Add the folder's runs to the shipped ones, and rewrite the manifest."""
    source, target = RecordStore(folder), shipped.shipped_store(scale)
    offered, problems = readable_records(folder)
    if problems:
        raise InputError(problems[0])
    offered = [record for record in offered if record.settings.scale == scale]
    if not offered:
        raise InputError(f"{folder} holds no records at the {scale} scale.")
    present = {record.key: record for record in shipped.shipped_records(scale)}
    # Listed last, so that a shipped record wins over a second run of the same settings.
    groups = comparable_groups([*offered, *present.values()])
    if len(groups) != 1:
        raise InputError(
            f"The records of training revision {TRAINING_REVISION} must come from one data set "
            f"in one precision, but these come from {len(groups)}: "
            + ", ".join(f"{fingerprint} in {precision}" for _, fingerprint, precision in groups)
        )
    (records,) = groups.values()
    experiments = planned_keys(scale, records.get)
    wanted = sorted({key for keys in experiments.values() for key in keys})
    obsolete = present.keys() - wanted
    if obsolete and not prune:
        raise InputError(
            f"{len(obsolete)} shipped records are of an older revision or in no plan; "
            "pass --prune to remove them."
        )
    for key in wanted:
        if key not in present:
            write_atomically(target.record_path(key), source.locate(key).read_bytes())
    example: RunRecord = next(iter(records.values()))
    manifest = shipped.Manifest(
        data=example.data_name,
        fingerprint=example.data_fingerprint,
        revision=TRAINING_REVISION,
        experiments=experiments,
        digests={key: shipped.file_digest(target.record_path(key)) for key in wanted},
    )
    write_atomically(shipped.manifest_path(scale), manifest.to_json().encode())
    for key in obsolete:
        target.record_path(key).unlink()

    print(f"{len(wanted)} records are shipped, {len(wanted - present.keys())} of them new.")
    if left_out := len({record.key for record in offered} - set(wanted)):
        print(f"{left_out} in {folder} are of another revision or in no plan, and were left out.")
    for name in EXPERIMENTS:
        states = [assess(cell, records.get) for cell in experiment_cells(name, scale)]
        print(f"{name}: {sum(state.complete for state in states)} of {len(states)} cells")


def restore(folder: Path, scale: str) -> None:
    """Copy the shipped records that the folder lacks into it."""
    source, target = shipped.shipped_store(scale), RecordStore(folder)
    keys = [record.key for record in shipped.shipped_records(scale)]
    lacking = [key for key in keys if not target.record_path(key).exists()]
    for key in lacking:
        write_atomically(target.record_path(key), source.record_path(key).read_bytes())
    print(f"Copied {len(lacking)} of {len(keys)} shipped records to {folder}.")
    if manifest := shipped.read_manifest(scale):
        print(f"They count only on {manifest.data} with the fingerprint {manifest.fingerprint}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["ship", "restore"])
    parser.add_argument("folder", type=Path, help="the results folder")
    parser.add_argument("--scale", choices=["desk", "full", "paper"], default="desk")
    parser.add_argument("--prune", action="store_true", help="remove records that no plan uses")
    arguments = parser.parse_args()
    folder = arguments.folder.expanduser()  # the Makefile quotes it
    try:
        if arguments.action == "ship":
            ship(folder, arguments.scale, prune=arguments.prune)
        else:
            restore(folder, arguments.scale)
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
