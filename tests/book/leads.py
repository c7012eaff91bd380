"""The leads that several pages quote, and their form: "by 1.4 points (0.2 to 2.7)"."""

import re

from pacutils.experiments import shipped_results
from pacutils.experiments.claims import rivals


def augmented_gain(arm, over, noise, **options):
    results = shipped_results("comparison")
    return rivals.gain(results, arm, over, noise=noise, schedule="augmented", **options)


def augmented_leads():
    rivalries = [("baseline", 0.0), ("weight-decay", 0.2), ("baseline", 0.2)]
    return [augmented_gain("best-jh", *rivalry) for rivalry in rivalries]


def quoted_leads(text):
    return re.findall(r"by (\S+) points \((\S+) to (\S+)\)", " ".join(text.split()))


def as_quoted(estimate):
    return tuple(re.findall(r"−?\d+\.\d+", estimate.as_difference()))
