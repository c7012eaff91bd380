"""``pacutils report``: tables, figures and CSV from the records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pacutils._files import replacing, write_atomically
from pacutils.cli.options import BatchSizes, Estimator, ResultsFolder, Seeds, note
from pacutils.errors import InputError
from pacutils.experiments.analysis.survey import comparable_groups, readable_records
from pacutils.experiments.records.store import RunRecord, results_folder
from pacutils.experiments.scales import SCALES, get_scale
from pacutils.experiments.settings import TRAINING_REVISION, RunSettings, with_precision
from pacutils.experiments.training.fit import Sizes, full_sizes

if TYPE_CHECKING:
    import pandas as pd

    from pacutils.experiments.analysis.results import ExperimentResults
    from pacutils.experiments.runner.requests import Request

#: A spreadsheet takes text that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@")


def report(
    names: Annotated[
        list[str] | None, typer.Argument(help="Experiments to report. Default: all with runs.")
    ] = None,
    scale: Annotated[str | None, typer.Option(help="Only records at this scale.")] = None,
    batch_size: BatchSizes = None,
    seeds: Seeds = None,
    estimator: Estimator = None,
    results: ResultsFolder = None,
    shipped: Annotated[
        bool, typer.Option("--shipped", help="Report the book's records instead of yours.")
    ] = False,
    output: Annotated[Path, typer.Option(help="Folder for the figures and tables.")] = Path(
        "report"
    ),
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print one row a run, and write no files.")
    ] = False,
) -> None:
    """Print each experiment's tables, and save its figures.

    Each arm comes with its paired difference from the baseline, and that difference's 95% interval.
    Each scale, data set and precision gets tables and figures of its own, and so do the seeds and
    the estimator that a run was given.
    """
    from pacutils.experiments.analysis.results import records_table
    from pacutils.experiments.plan.definitions import EXPERIMENTS, FIGURES, get_experiment
    from pacutils.experiments.plan.protocol import assess, planned_runs
    from pacutils.experiments.runner.requests import Request, remembered

    for name in names or []:
        get_experiment(name)
    records = _records(results, shipped, scale)
    noted, problems = ([], []) if shipped else remembered(results_folder(results))
    for problem in problems:
        note(f"Skipped: {problem}")
    if not names:
        # Each arm of weights has an estimator of its own.
        chosen = [name for name in EXPERIMENTS if name != "weights" or estimator is None]
    else:
        chosen = list(dict.fromkeys(names))
    reports, used = [], set()
    for (group_scale, fingerprint, _), group in comparable_groups(records).items():
        example = next(iter(group.values()))
        sizes = Sizes(**example.sizes) if example.sizes else full_sizes(group_scale)
        for name in chosen:
            asked = Request(name, group_scale, None, batch_size or None, None, seeds, estimator)
            requests = _variants(asked, sizes, [r for data, r in noted if data == fingerprint])
            if name in FIGURES and any(run.epochs > SCALES[group_scale].epochs for run in group):
                # A scale may run the long schedule on request only.
                requests = [replace(each, schedules=("fixed", "long")) for each in requests]
            reports += _tables(requests, sizes, group)
            cells = (cell for request in requests for cell in request.fitting_cells(sizes))
            runs = planned_runs(assess(cell, group.get) for cell in cells)
            used |= {run.record.key for run in runs if run.record}
    if as_csv:
        listed = [record for record in records if not names or record.key in used]
        typer.echo(_csv(records_table(listed)), nl=False)
        return
    if stale := sum(record.revision != TRAINING_REVISION for record in records):
        note(f"{stale} records are of another training revision; only --csv lists them.")
    if not names:
        reports = [(request, table) for request, table in reports if table.finished] or reports
    if not reports:
        raise InputError("There are no records to report; make some with pacutils run.")
    typer.echo("\n\n".join(str(table) for _, table in reports))
    if drawn := [(request, table) for request, table in reports if len(table.summary)]:
        for request, table in drawn:
            _save(request, table, output.expanduser())
        note(f"Figures and tables are in {output}.")


def _variants(asked: "Request", sizes: Sizes, noted: Sequence["Request"]) -> list["Request"]:
    """Return a request for each choice of seeds, estimator and own code, with its batch sizes.

    Options of the report take the place of all that was noted, but for the code.
    """
    noted = [each for each in noted if (each.name, each.scale) == (asked.name, asked.scale)]
    if asked.batch_sizes or asked.seeds is not None or asked.estimator is not None:
        plans = dict.fromkeys([None, *(each.own for each in noted)])
        return [replace(asked, own=own) for own in plans]
    batch_sizes = {asked: {cell.batch_size for cell in asked.fitting_cells(sizes)}}
    for each in noted:
        variant = replace(each, batch_sizes=None)
        batch_sizes.setdefault(variant, set()).update(each.batch_sizes or ())
    return [replace(variant, batch_sizes=chosen) for variant, chosen in batch_sizes.items()]


def _tables(
    requests: Sequence["Request"], sizes: Sizes, group: dict[RunSettings, RunRecord]
) -> list[tuple["Request", "ExperimentResults"]]:
    """Return each request's results, without the first's if the others show all of its runs."""
    from pacutils.experiments.analysis.results import ExperimentResults

    example = next(iter(group.values()))
    tables = [
        ExperimentResults(
            request.name,
            request.fitting_cells(sizes),
            group.get,
            data=example.data_name,
            fingerprint=example.data_fingerprint,
            precision=example.precision,
        )
        for request in requests
    ]
    first, *others = ({record.key for record in table.records} for table in tables)
    pairs = list(zip(requests, tables, strict=True))
    return pairs[1:] if others and first <= set().union(*others) else pairs


def _csv(table: "pd.DataFrame") -> str:
    def as_text(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**text.map(as_text)).to_csv(index=False, lineterminator="\n")


def _records(folder: Path | None, shipped: bool, scale: str | None) -> list[RunRecord]:
    from pacutils.experiments.records.shipped import shipped_records

    scales = list(SCALES) if scale is None else [get_scale(scale).name]
    if shipped and folder:
        raise InputError("Give either --shipped or --results, not both.")
    own = results_folder(folder)
    if folder and not (own / "runs").is_dir():
        raise InputError(f"{folder} is not a results folder: it has no runs folder.")
    if shipped:
        return [record for each in scales for record in shipped_records(each)]
    records, problems = readable_records(own)
    for problem in problems:
        note(f"Skipped: {problem}")
    if not records:
        raise InputError(
            f"{own} holds no records. Make some with pacutils run, or add --shipped for the book's."
        )
    return [record for record in records if record.settings.scale in scales]


def _save(request: "Request", results: "ExperimentResults", output: Path) -> None:
    import matplotlib.pyplot as plt

    from pacutils import plots

    folder = output / with_precision(
        f"{results.scale}-{results.fingerprint[:8]}", results.precision
    )
    seeds = request.seeds and f"{request.seeds}-seeds"
    own = request.own and request.own.stem
    stem = "-".join(part for part in (results.name, own, request.estimator, seeds) if part)
    write_atomically(folder / f"{stem}.txt", f"{results}\n".encode())
    for suffix, table in (("", results.summary), ("-differences", results.differences)):
        named = table.assign(data=results.data, precision=results.precision)
        write_atomically(folder / f"{stem}{suffix}.csv", _csv(named).encode())
    figures = {
        "": plots.plot_accuracy,
        "-tuning": plots.plot_tuning,
        "-curves": plots.plot_learning_curves,
    }
    if results.name == "controls":
        figures["-jensen-gaps"] = plots.plot_jensen_gaps
    if results.name == "comparison":
        figures["-cost"] = plots.plot_accuracy_against_cost
    with plt.rc_context():
        plots.use_style()
        for suffix, plot in figures.items():
            figure = plot(results)
            with replacing(folder / f"{stem}{suffix}.png") as stream:
                figure.savefig(stream, format="png", dpi=150)
            plt.close(figure)
