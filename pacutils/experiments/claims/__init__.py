"""From records to the tables and verdicts of the experiment chapters, as Markdown.

``estimates`` picks quantities out of results, ``verdicts`` judges their differences, and
``overviews`` and ``evidence`` make tables. ``paper`` states the paper's claims, ``rivals`` our own
questions, and ``smoothness`` tests the paper's thesis on all runs.
"""

from pacutils.experiments.analysis.intervals import Estimate, pooled
from pacutils.experiments.analysis.tables import markdown_table, signed
from pacutils.experiments.claims import paper, rivals, smoothness
from pacutils.experiments.claims.estimates import EARLY_STOPPED, FINAL, conditions, gains, measured
from pacutils.experiments.claims.evidence import measurement_table, trial_table
from pacutils.experiments.claims.overviews import across_scales, overview, verdict_table
from pacutils.experiments.claims.verdicts import MEANINGFUL, NOT_RUN, UNDECIDED, Claim, judged

__all__ = [
    "EARLY_STOPPED",
    "FINAL",
    "MEANINGFUL",
    "NOT_RUN",
    "UNDECIDED",
    "Claim",
    "Estimate",
    "across_scales",
    "conditions",
    "gains",
    "judged",
    "markdown_table",
    "measured",
    "measurement_table",
    "overview",
    "paper",
    "pooled",
    "rivals",
    "signed",
    "smoothness",
    "trial_table",
    "verdict_table",
]
