"""A lead as the prose quotes it: "by 1.4 points (0.2 to 2.7)"."""

import re


def quoted_leads(text):
    return re.findall(r"by (\S+) points \((\S+) to (\S+)\)", " ".join(text.split()))


def as_quoted(estimate):
    return tuple(re.findall(r"−?\d+\.\d+", estimate.as_difference()))
