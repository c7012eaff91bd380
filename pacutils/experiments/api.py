"""The one call that runs an experiment, or draws its shipped records."""

import os
import time
from collections.abc import Collection
from pathlib import Path

from pacutils import _checks
from pacutils.errors import InputError
from pacutils.experiments.analysis.results import ExperimentResults
from pacutils.experiments.own.code import Function
from pacutils.experiments.plan.definitions import experiment_cells
from pacutils.experiments.records.shipped import results_from_shipped
from pacutils.experiments.runner.requests import Request
from pacutils.experiments.runner.sitting import Sitting
from pacutils.experiments.runner.slurm import Slurm
from pacutils.experiments.scales import SCALES
from pacutils.experiments.settings import Execution

#: The scale of the records that the book shows.
BOOK_SCALE = "desk"


def run_experiment(
    name: str,
    *,
    scale: str | None = None,
    arms: Collection[str] | None = None,
    batch_sizes: Collection[int] | None = None,
    schedules: Collection[str] | None = None,
    seeds: int | None = None,
    estimator: str | None = None,
    network: Function | None = None,
    penalty: Function | None = None,
    data: Path | str | None = None,
    results: Path | str | None = None,
    keep_weights: bool = False,
    minutes: float | None = None,
    workers: int | None = None,
    threads: int | None = None,
    execution: Execution | None = None,
    slurm: Slurm | None = None,
    verbose: bool | None = None,
) -> ExperimentResults:
    """Run an experiment at a scale, or with no scale return the results that the book ships.

    Runs that are finished in the results folder are not repeated, and interrupted ones resume.
    The shipped records never stand in for a run of yours.

    Parameters
    ----------
    name
        ``"batch-size"``, ``"label-noise"``, ``"weights"``, ``"estimator-settings"``,
        ``"controls"``, ``"comparison"`` or ``"untuned"``.
    scale
        ``"smoke"``, ``"desk"``, ``"full"`` or ``"paper"``; by default ``PACUTILS_SCALE``. With
        neither, nothing is trained, and the results are those of the shipped desk records.
    arms, schedules
        Keep only the cells with one of these values. The tuning that they rest on is still run.
    batch_sizes
        Any batch sizes, in place of the experiment's own.
    seeds
        How many runs each cell reports, in place of the experiment's own number.
    estimator
        ``"jet"``, ``"adjoint"`` or ``"reverse"``, for every run with JH.
    network
        Your own network, for every arm: a function, or its name as ``"module:function"``, that
        takes the images' ``(channels, height, width)`` and the number of classes, and returns a
        new ``torch.nn.Module``.
    penalty
        Your own penalty, as one more arm that is tuned as JH is: a function, or its name, that
        takes the model and returns a function from ``images``, or ``images, labels``, to a scalar.
    data
        CIFAR-10, or your own labelled images. The default is ``PACUTILS_DATA``, or else a
        download of CIFAR-10; at the smoke scale it is scikit-learn's digits.
    results
        The folder of records; by default ``PACUTILS_RESULTS``, or else ``./pacutils-results``.
    keep_weights
        Keep each run's final weights, for `load_model`. A finished run without them is repeated.
    minutes
        Return within this time. Unfinished cells are ``missing``, and the next call goes on.
    workers
        How many runs go on at once, each in its own process. The default is four for each GPU, or
        else one for each core, as far as memory allows; at the smoke scale it is to train in this
        process. With ``slurm``, it limits the jobs in the queue.
    threads
        CPU threads for each run; by default one.
    execution
        Device, precision and compilation. By default the smoke scale runs on the CPU, and the
        others on CUDA when present.
    slurm
        Submit the runs to this cluster, and wait for them.
    verbose
        Whether to write the expected time and each run's progress to standard error. By default
        only the smoke scale is silent.

    Returns
    -------
    ExperimentResults
        The cells that are complete, as tables, and the names of the others.

    Raises
    ------
    ValueError
        If an argument, your functions or the data cannot be used, or a run would not fit in memory.
    OSError
        If the results folder cannot be written.
    RuntimeError
        If runs ended in an error, once all the others are finished. A diverged run is no error.

    Examples
    --------
    >>> results = run_experiment("label-noise")
    >>> results.scale, len(results.summary) + len(results.missing)
    ('desk', 10)
    """
    started = time.monotonic()
    scale = scale_from_environment() if scale is None else scale
    chosen = BOOK_SCALE if scale is None else scale
    request = Request(name, chosen, arms, batch_sizes, schedules, seeds, estimator)
    if scale is None:
        options = (network, penalty, data, results, minutes, workers, threads, execution, slurm)
        if keep_weights or any(option is not None for option in options):
            raise InputError("Options for training need a scale: smoke, desk, full or paper.")
        return results_from_shipped(name, request.cells())
    return Sitting(
        request,
        network=network,
        penalty=penalty,
        data=data,
        results=results,
        workers=workers,
        threads=threads,
        execution=execution or Execution(),
        slurm=slurm,
        minutes=minutes,
        keep_weights=keep_weights,
        verbose=scale != "smoke" if verbose is None else verbose,
        started=started,
    ).run()


def shipped_results(
    name: str, *, scale: str = BOOK_SCALE, noise: float | None = None
) -> ExperimentResults:
    """Return what the shipped records show of an experiment, whatever ``PACUTILS_SCALE`` says.

    ``noise`` keeps only the cells with that share of wrong labels.

    Returns
    -------
    ExperimentResults
        As from `run_experiment`.

    Examples
    --------
    >>> shipped_results("weights", scale="smoke").missing[0]
    'baseline, batch size 256, fixed schedule'
    """
    cells = experiment_cells(name, scale)
    kept = [cell for cell in cells if noise in (None, cell.noise)]
    if not kept:
        levels = " or ".join(map(str, sorted({cell.noise for cell in cells})))
        raise InputError(f"noise must be {levels} in {name}, but got {noise!r}.")
    return results_from_shipped(name, kept)


def scale_from_environment() -> str | None:
    """Return the scale that ``PACUTILS_SCALE`` names, if it is set."""
    scale = os.environ.get("PACUTILS_SCALE")
    return _checks.option("PACUTILS_SCALE", scale, SCALES) if scale else None
