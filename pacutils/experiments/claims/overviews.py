"""The tables that list an experiment's cells, its verdicts, and its results at each scale."""

from collections.abc import Mapping, Sequence
from typing import Any

from pacutils.experiments.analysis.intervals import Estimate, pooled
from pacutils.experiments.analysis.results import TIME_COLUMNS, TUNED_COLUMNS, ExperimentResults
from pacutils.experiments.analysis.tables import describe_noise, describe_spread, markdown_table
from pacutils.experiments.api import shipped_results
from pacutils.experiments.claims.estimates import EARLY_STOPPED, FINAL, conditions, measured
from pacutils.experiments.claims.verdicts import EDGE_NOTE, NOT_RUN, Claim


def overview(
    results: ExperimentResults, columns: Mapping[str, tuple[str, float]] | None = None
) -> str:
    """Return what has been run, a table of the complete cells, what is missing, and the digest.

    ``columns`` adds to the table: under each heading, a column of ``results.runs`` and a factor.
    """
    cells = [
        (name, where, cell)
        for name, where in conditions(results).items()
        for cell in results.cells.to_dict("records")
        if where.items() <= cell.items()
    ]
    complete = [(where, cell["arm"]) for _, where, cell in cells if cell["complete"]]
    parts = [
        f"**The `{results.scale}` scale, on {results.data}:** {len(complete)} of {len(cells)} "
        f"results are in, from {len(results.records)} runs with the checksum `{results.digest}`."
    ]
    if complete:
        extra = dict(columns or {})
        rows = [_row(results, arm, where, extra) for where, arm in complete]
        header = ["method", "test accuracy, %", "stopped early", *extra, "trained with"]
        note = describe_spread(results.cells["seeds"].iloc[0])
        parts.append(markdown_table(header, rows))
        parts.append(f"{note} {EDGE_NOTE}" if any(results.summary["on_edge"]) else note)
    if len(complete) < len(cells):
        parts.append(
            f"**Not yet complete:** {_missing([(name, cell) for name, _, cell in cells])}."
        )
    return "\n\n".join(parts)


def verdict_table(claims: Mapping[str, Sequence[Claim]]) -> str:
    """Return a row for each claim, given the same claims at each scale, the best scale first.

    A row leads with the first scale that has run all of its comparisons, with several seeds.
    What the others have of it follows.
    """
    rows, leaders = [], set()
    for versions in zip(*claims.values(), strict=True):
        run = {scale: claim for scale, claim in zip(claims, versions, strict=True) if claim.run}
        found = [f"**{NOT_RUN.capitalize()}**."]
        if run:
            leader = next((scale for scale in run if _is_whole(run[scale])), list(run)[-1])
            leaders.add(leader)
            found = [_finding(leader, run.pop(leader))]
            found += [_aside(scale, claim) for scale, claim in run.items()]
        rows.append([f"{versions[0].text} *{versions[0].needs}*", " ".join(found)])
    table = markdown_table(["the paper says", "we found"], rows)
    best = next(iter(claims))
    if best in leaders or len(claims) == 1:
        return table
    return f"**None of these claims is judged at the `{best}` scale.**\n\n{table}"


def _is_whole(claim: Claim) -> bool:
    return all(len(each.values) > 1 for each in claim.differences.values())


def _word(verdict: str) -> str:
    return verdict.removesuffix(" at this scale")


def _average(differences: Mapping[str, Estimate]) -> str:
    average = pooled(differences.values())
    return average.as_difference() + "\u00a0†" * average.on_edge


def _finding(scale: str, claim: Claim) -> str:
    verdict = f"**{_word(claim.verdict).capitalize()}** at `{scale}`"
    if claim.untested:
        return f"{verdict}: {claim.untested}."
    if len(claim.run) < len(claim.differences):
        verdict += " so far"
    found = f"{verdict}: {_average(claim.differences)}."
    if not claim.stopped_early:
        return found
    early = pooled(claim.stopped_early.values()).as_difference()
    return f"{found} Stopped early, **{_word(claim.early_verdict)}**: {early}."


def _aside(scale: str, claim: Claim) -> str:
    if claim.untested:
        return f"Not tested at `{scale}`."
    if _is_whole(claim):
        state = _word(claim.verdict)
    elif len(claim.run) < len(claim.differences):
        state = f"with only {len(claim.run)} of {len(claim.differences)} comparisons in"
    else:
        state = "with one seed"
    return f"At `{scale}`, {state}: {_average(claim.differences)}."


def across_scales(noise: float, columns: Mapping[str, tuple[str, float]] | None = None) -> str:
    """Return the shipped untuned runs at the paper's size, beside the desk's with as many steps.

    ``columns`` adds to the table, as in `overview`.
    """
    shown = {"test accuracy, %": (FINAL, 100.0), "stopped early": (EARLY_STOPPED, 100.0)}
    shown |= columns or {}
    paper = shipped_results("untuned", scale="paper")
    desk = shipped_results("label-noise" if noise else "batch-size")
    sources: dict[str, tuple[ExperimentResults, dict[str, Any]]] = {
        "desk, tuned": (desk, {"batch_size": 256, "schedule": "fixed"}),
        "paper, one untuned seed": (paper, {"noise": noise}),
    }
    rows = [
        [
            f"{label}, {name}",
            *(
                measured(results, arm, **where, column=column, factor=factor).as_level()
                for column, factor in shown.values()
            ),
        ]
        for name, (results, where) in sources.items()
        for arm, label in (("baseline", "Baseline"), ("jh", "JH"))
    ]
    return markdown_table(["run", *shown], rows)


def _row(
    results: ExperimentResults,
    arm: str,
    where: dict[str, Any],
    columns: Mapping[str, tuple[str, float]],
) -> list[str]:
    summary = results.summary.to_dict("records")
    cell = next(row for row in summary if {"arm": arm, **where}.items() <= row.items())
    name = [cell["label"] + (f" ({cell['form']})" if cell["form"] else "")]
    if results.cells["batch_size"].nunique() > 1:
        name.append(f"batch\u00a0{cell['batch_size']}")
    if results.cells["schedule"].nunique() > 1:
        name.append(f"{cell['epochs']}\u00a0{'augmented ' if cell['augment'] else ''}epochs")
    if "noise" in where:
        name.append(describe_noise(cell["noise"]))
    if "epochs" in cell["on_edge"]:
        name[0] += "\u00a0†"
    extras = (
        # Its measurements are of the last epoch, and so of another network than its accuracy.
        ""
        if arm == "early-stopping" and column not in TIME_COLUMNS
        else measured(results, arm, **where, column=column, factor=factor).as_level()
        for column, factor in columns.values()
    )
    selected = (
        f"{setting.replace('_', ' ').replace('sam', 'SAM')} {cell[setting]:.3g}"
        + ("†" if setting in cell["on_edge"] else "")
        for setting in TUNED_COLUMNS
        if cell[setting] > 0
    )
    return [
        ", ".join(name),
        measured(results, arm, **where).as_level(),
        measured(results, arm, **where, column=EARLY_STOPPED).as_level(),
        *extras,
        ", ".join(selected),
    ]


def _missing(cells: list[tuple[str, dict[Any, Any]]]) -> str:
    groups = []
    for condition in dict.fromkeys(name for name, _ in cells):
        own = [cell for name, cell in cells if name == condition]
        labels = [f"“{cell['label']}”" for cell in own if not cell["complete"]]
        if labels:
            groups.append(
                f"{'every method' if len(labels) == len(own) else ', '.join(labels)} at {condition}"
            )
    return "; ".join(groups)
