"""The README and the front page show the records that are shipped."""

import pytest
from PIL import Image

from pacutils.experiments import shipped_results
from pacutils.experiments.claims import rivals
from tools.headlines import BLOCK, PAGES, PICTURE, findings

REMEDY = "run `python -m tools.headlines`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_findings_are_current(page):
    assert BLOCK.findall(page.read_text(encoding="utf-8")) == [findings(PAGES[page])], REMEDY


def test_the_picture_is_current():
    with Image.open(PICTURE) as picture:
        assert picture.info["Records"] == shipped_results("batch-size", scale="full").digest, REMEDY


def test_jh_has_no_clear_lead_over_early_stopping_with_wider_tuning():
    low, high = rivals.gain(
        shipped_results("comparison"), "jh", "early-stopping", noise=0.2
    ).interval
    assert low < 0 < high
