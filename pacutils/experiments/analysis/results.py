"""What an experiment has shown so far, as tables."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pacutils.experiments.analysis.intervals import Estimate
from pacutils.experiments.analysis.printing import accuracy_lines, difference_lines
from pacutils.experiments.analysis.timing import scaled_seconds
from pacutils.experiments.plan.definitions import get_experiment
from pacutils.experiments.plan.protocol import (
    Cell,
    CellState,
    Finder,
    PlannedRun,
    assess,
    planned_runs,
)
from pacutils.experiments.records.store import CURVES, RunRecord
from pacutils.experiments.settings import RunSettings

CELL_COLUMNS = ["arm", "label", "batch_size", "schedule", "noise"]
TUNED_COLUMNS = ["learning_rate", "strength", "weight_decay", "sam_radius", "norm_penalty"]
TIME_COLUMNS = ["wall_seconds", "cpu_seconds", "scaled_cpu_seconds"]
GAIN_COLUMNS = [
    moment + name for moment in ("", "early_stopped_") for name in ("difference", "low", "high")
]
RESULT_COLUMNS = [
    "diverged",
    "train_accuracy",
    "validation_accuracy",
    "test_accuracy",
    "best_epoch",
    "best_validation_accuracy",
    "best_test_accuracy",
    "wall_seconds",
    "cpu_seconds",
]
RUN_COLUMNS = [
    "key",
    "data",
    "fingerprint",
    "revision",
    "precision",
    *(field.name for field in fields(RunSettings)),
    *RESULT_COLUMNS,
]


class ExperimentResults:
    """The complete cells of an experiment, and a list of the others.

    A cell is one arm at one batch size, schedule and noise. It is complete once it has been tuned
    and run with all of its seeds; until then it is only named in ``missing``. Printing the results
    gives the tables of ``pacutils report``. Get them from `run_experiment`. Where both schedules
    are the same runs, as at a scale's smallest batch size, they count once, as the fixed one.

    Attributes
    ----------
    name, title, scale
        The experiment, and the scale at which it ran.
    data, fingerprint
        The name and the fingerprint of the one data set behind all of the runs.
    precision
        That of all of the runs: ``"float32"`` or ``"bfloat16"``.
    """

    def __init__(
        self,
        name: str,
        cells: Sequence[Cell],
        find: Finder,
        *,
        data: str,
        fingerprint: str,
        precision: str = "float32",
    ) -> None:
        self.name = name
        self.title = get_experiment(name).title
        self.scale = cells[0].scale
        self.data = data
        self.fingerprint = fingerprint
        self.precision = precision
        distinct: dict[object, Cell] = {}
        for cell in cells:
            distinct.setdefault((cell.arm, cell.batch_size, cell.noise, cell.epochs), cell)
        self._states = [assess(cell, find) for cell in distinct.values()]
        self._complete = [state for state in self._states if state.complete]

    @property
    def records(self) -> list[RunRecord]:
        """The records behind the complete cells, tuning runs included."""
        return [run.record for run in planned_runs(self._complete) if run.record]

    @property
    def finished(self) -> list[RunRecord]:
        """Every record that the plan has so far, whether or not its cell is complete."""
        return [run.record for run in planned_runs(self._states) if run.record]

    @property
    def digest(self) -> str:
        """A short hash of ``records``, which changes whenever a reported accuracy could."""
        content = json.dumps(sorted(map(_outcome, self.records)), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def cells(self) -> pd.DataFrame:
        """Every cell of the plan, and whether it is ``complete``."""
        rows = [
            _identify(state.cell) | {"complete": state.complete, "seeds": len(state.cell.seeds)}
            for state in self._states
        ]
        return pd.DataFrame(rows)

    @property
    def missing(self) -> list[str]:
        """The cells that are not complete, in words."""
        return [str(state.cell) for state in self._states if not state.complete]

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each complete cell.

        It has the selected settings, the mean ``validation_accuracy`` and ``test_accuracy`` and
        the sample standard deviation ``test_std`` over the seeds. No seed is dropped: if one
        ``diverged``, these are NaN. ``on_edge`` names the settings selected at an end of a grid.
        ``early_stopped_accuracy`` and ``early_stopped_std`` are on the test set at each run's best
        validation epoch. ``seeds`` and ``trials`` count the reported and the tuning runs,
        and ``form`` is what a search among forms chose. ``cpu_seconds`` and ``scaled_cpu_seconds``
        are the means of those in ``runs``.
        """
        columns = [*CELL_COLUMNS, "epochs", *TUNED_COLUMNS, "validation_accuracy"]
        columns += ["test_accuracy", "test_std", "diverged", "on_edge", "early_stopped_accuracy"]
        columns += ["early_stopped_std", "seeds", "trials", "cpu_seconds", "augment", "form"]
        scaled = scaled_seconds(self.finished)
        rows = [_summarise(state, scaled) for state in self._complete]
        return pd.DataFrame(rows, columns=[*columns, "scaled_cpu_seconds"])

    @property
    def differences(self) -> pd.DataFrame:
        """One row for each complete cell whose baseline is complete too, with its gain over that.

        ``difference`` is the mean over the seeds of its test accuracy less the baseline's at the
        same seed, batch size, schedule and noise. ``low`` and ``high`` are the ends of the paired
        t interval at 95%. The ``early_stopped_`` columns take both at their best validation epoch.
        All are NaN if a run diverged, and one seed gives no interval.
        """
        baselines = {_place(s.cell): s for s in self._complete if s.cell.arm == "baseline"}
        rows = [
            _identify(state.cell) | {"seeds": len(state.cell.seeds)} | _gains(state, baseline)
            for state in self._complete
            if (baseline := baselines.get(_place(state.cell), state)) is not state
        ]
        return pd.DataFrame(rows, columns=[*CELL_COLUMNS, "seeds", *GAIN_COLUMNS])

    @property
    def runs(self) -> pd.DataFrame:
        """One row for each seed of each complete cell, with its settings and measurements.

        The accuracies of the early-stopping arm are those of its best validation epoch, while its
        measurements are those of its last. ``scaled_cpu_seconds`` is ``cpu_seconds``, unless
        several kinds of processor made the runs: then each is scaled by its time for a plain epoch.
        """
        scaled = scaled_seconds(self.finished)
        rows = [
            _cell_row(cell, record) | {"scaled_cpu_seconds": scaled[record.key]}
            for cell, record in self._repeats()
        ]
        return _frame(rows, [*CELL_COLUMNS, *RUN_COLUMNS, "scaled_cpu_seconds"])

    @property
    def curves(self) -> pd.DataFrame:
        """One row for each epoch of each row of ``runs``, with its losses and accuracies."""
        rows = [
            _identify(cell)
            | {"seed": record.settings.seed, "epoch": epoch}
            | dict(zip(record.curves, values, strict=True))
            for cell, record in self._repeats()
            for epoch, values in enumerate(zip(*record.curves.values(), strict=True), start=1)
        ]
        return _frame(rows, [*CELL_COLUMNS, "seed", "epoch", *CURVES])

    @property
    def jensen_gaps(self) -> pd.DataFrame:
        """One row for each row of ``runs`` and each ``sigma``, with the final weights' Jensen gap.

        The columns are ``train``, ``test`` and their ``difference``, each with a Monte Carlo
        standard error. The early-stopping arm is left out, as its weights are not the final ones.
        """
        rows = [
            _identify(cell) | {"seed": record.settings.seed} | gap
            for cell, record in self._repeats()
            if record.measurements and not cell.early_stopping
            for gap in record.measurements["jensen_gaps"]
        ]
        return _frame(rows, [*CELL_COLUMNS, "seed", "sigma", "train", "test", "difference"])

    @property
    def tuning(self) -> pd.DataFrame:
        """One row for each value that a complete cell tried, with its validation accuracy.

        A cell that holds another's selections and tunes nothing has no rows. One that tunes
        several settings together has the trials in line with its winner; ``trials`` has them all.
        """
        rows = [
            _trial_row(state, run) | {"setting": setting, "value": getattr(run.settings, setting)}
            for state in self._complete
            for setting, line in state.lines.items()
            for run in line
        ]
        columns = [*CELL_COLUMNS, "setting", "value", "validation_accuracy", "selected"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each finished tuning run, of any cell, without its test results."""
        rows = [
            _trial_row(state, run)
            for state in self._states
            for run in state.tuning
            if run.cell is state.cell and run.record
        ]
        columns = [*CELL_COLUMNS, "form", "epochs", *TUNED_COLUMNS, "validation_accuracy"]
        return pd.DataFrame(rows, columns=[*columns, "cpu_seconds", "selected"])

    def _repeats(self) -> list[tuple[Cell, RunRecord]]:
        runs = (run for state in self._complete for run in state.repeats)
        return [(run.cell, run.record) for run in runs if run.record]

    @property
    def subtitle(self) -> str:
        """The scale and the data, with a precision other than float32 and a common estimator."""
        setting = [f"{self.scale} scale", self.data]
        if self.precision != "float32":
            setting.append(f"{self.precision} precision")
        estimator, *others = {state.cell.options.get("estimator") for state in self._states}
        if estimator and not others:
            setting.append(f"{estimator} estimator")
        for role in ("network", "penalty"):
            names = {state.cell.options.get(role) for state in self._states} - {None}
            setting += [f"{role} {name}" for name in names]
        return ", ".join(setting)

    def __repr__(self) -> str:
        lines = [f"{self.title}: {self.subtitle}"]
        if self._complete:
            lines += accuracy_lines(self.summary, TUNED_COLUMNS)
        if len(differences := self.differences):
            lines += difference_lines(differences)
        if self.missing:
            lines.append(f"Not yet complete ({len(self.missing)} of {len(self._states)} cells):")
            lines += [f"  {cell}" for cell in self.missing]
        lines.append(f"{len(self.records)} runs, digest {self.digest}")
        return "\n".join(lines)


def records_table(records: Iterable[RunRecord]) -> pd.DataFrame:
    """Return one row for each record."""
    return _frame([_record_row(record) for record in records], RUN_COLUMNS)


def _outcome(record: RunRecord) -> list[Any]:
    """Return what a run found, in a form that no later setting or file format changes."""
    results = [getattr(record, name) for name in RESULT_COLUMNS]
    return [record.key, results, record.curves, record.measurements]


def _record_row(record: RunRecord) -> dict[str, Any]:
    return {
        "key": record.key,
        "data": record.data_name,
        "fingerprint": record.data_fingerprint,
        "revision": record.revision,
        "precision": record.precision,
        **asdict(record.settings),
        **{name: getattr(record, name) for name in RESULT_COLUMNS},
        **_measurement_columns(record.measurements or {}),
    }


def _cell_row(cell: Cell, record: RunRecord) -> dict[str, Any]:
    return {
        **_identify(cell),
        **_record_row(record),
        "validation_accuracy": _number(cell.validation_accuracy(record)),
        "test_accuracy": _number(cell.test_accuracy(record)),
    }


def _measurement_columns(measurements: dict[str, Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, value in measurements.items():
        if name == "jensen_gaps":
            for gap in value:
                estimates = {part: gap[part] for part in gap if part != "sigma"}
                columns |= {f"gap_{part}@{gap['sigma']:g}": estimates[part] for part in estimates}
        elif isinstance(value, dict):
            columns |= {f"{name}_{part}": value[part] for part in value}
        else:
            columns[name] = value
    return columns


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(dict.fromkeys(columns)))


def _identify(cell: Cell) -> dict[str, Any]:
    return {name: getattr(cell, name) for name in CELL_COLUMNS}


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _trial_row(state: CellState, run: PlannedRun) -> dict[str, Any]:
    assert run.record
    winners = [
        replace(each.settings, seed=run.settings.seed)
        for each in state.repeats
        if not each.undecided
    ]
    return _identify(state.cell) | {
        **{name: getattr(run.settings, name) for name in ("epochs", *TUNED_COLUMNS)},
        "form": run.form,
        "validation_accuracy": _number(run.cell.validation_accuracy(run.record)),
        "cpu_seconds": run.record.cpu_seconds,
        "selected": run.settings in winners,
    }


def _place(cell: Cell) -> tuple[int, str, float]:
    return cell.batch_size, cell.schedule, cell.noise


def _accuracies(state: CellState) -> tuple[Estimate, Estimate]:
    """Return a complete cell's test accuracies as it reports them, and at the best epoch."""
    records = [run.record for run in state.repeats if run.record]
    if not records or any(record.diverged for record in records):
        return (Estimate((math.nan,) * len(state.cell.seeds)),) * 2
    return (
        Estimate(tuple(_number(state.cell.test_accuracy(record)) for record in records)),
        Estimate(tuple(_number(record.best_test_accuracy) for record in records)),
    )


def _gains(state: CellState, baseline: CellState) -> dict[str, float]:
    gains = (own - its for own, its in zip(_accuracies(state), _accuracies(baseline), strict=True))
    values = (value for gain in gains for value in (gain.mean, *gain.interval))
    return dict(zip(GAIN_COLUMNS, values, strict=True))


def _summarise(state: CellState, scaled: dict[str, float]) -> dict[str, Any]:
    cell = state.cell
    row = _identify(cell) | {
        "epochs": cell.epochs,
        "on_edge": ", ".join(state.on_edge),
        "seeds": len(cell.seeds),
        "trials": len(state.tuning),
        "augment": cell.options.get("augment", False),
        "form": "",
    }
    records = [run.record for run in state.repeats if run.record]
    if not records:
        return row | {"diverged": True}
    test, early = _accuracies(state)
    return row | {
        **{name: getattr(records[0].settings, name) for name in ("epochs", *TUNED_COLUMNS)},
        "validation_accuracy": np.mean([_number(cell.validation_accuracy(r)) for r in records]),
        "test_accuracy": test.mean,
        "test_std": test.deviation,
        "early_stopped_accuracy": early.mean,
        "early_stopped_std": early.deviation,
        "diverged": any(record.diverged for record in records),
        "cpu_seconds": np.mean([record.cpu_seconds for record in records]),
        "scaled_cpu_seconds": np.mean([scaled[record.key] for record in records]),
        "form": state.repeats[0].form if len(cell.forms) > 1 else "",
    }
