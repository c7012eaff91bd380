"""Write the findings into the README and the front page, and redraw the README's picture.

Usage: python -m tools.headlines
"""

import math
import re
from pathlib import Path

from pacutils.experiments import shipped_results
from pacutils.experiments.certification import shipped_study
from pacutils.experiments.claims import EARLY_STOPPED, gains, pooled, rivals
from pacutils.plots import plot_accuracy, use_style

ROOT = Path(__file__).resolve().parent.parent
#: Each page, and the way from it to the chapters.
PAGES = {ROOT / "README.md": "notebooks", ROOT / "book" / "intro.md": "../notebooks"}
PICTURE = ROOT / "book" / "headline.png"
BLOCK = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- end of findings -->)", re.DOTALL)
FINDINGS = """
- **The theorems hold,** as we reconstructed them, and one remark needs a repair
  ([notes on the paper]({chapters}/notes_on_the_paper.ipynb)).
- **The idea bounds a pretrained network's error on CIFAR-10 by {bound}%,** under assumptions
  that we state, but a held-out set with the same labels does better
  ([certifying a network]({chapters}/certified_networks.ipynb)).
- **With clean labels, JH adds {clean:.1f} points of CIFAR-10 accuracy at batch size 4096.**
  At smaller batches, or stopped early, its gain is undecided. We chose our small network after
  seeing JH gain on it ([batch size]({chapters}/batch_size.ipynb)).
- **With a fifth of the labels wrong, JH adds {noisy:.1f} points on average when both stop early,**
  and far more at the last epoch, for which we tuned
  ([label noise]({chapters}/label_noise.ipynb)). We tried no other penalty on the full data. On a
  quarter of it, with wider tuning, JH had no clear lead over early stopping
  ([is it worth it?]({chapters}/worth_it.ipynb)).
- **Try JH's first term alone, on every fourth step,** which is far cheaper and added {cheap:.1f}
  points even on top of augmentation ([our verdicts and advice]({chapters}/claims.ipynb)).

"""


def findings(chapters: str) -> str:
    """Return the list of findings, with the shipped records' numbers and links into a folder."""
    heads = {fit["task"]: fit["certificate"] for fit in shipped_study("cifar10-backbone").fits}
    fair = shipped_results("comparison")
    clean, noisy = (shipped_results(name, scale="full") for name in ("batch-size", "label-noise"))
    return FINDINGS.format(
        chapters=chapters,
        bound=math.ceil(100 * heads["data-free prior"]),
        clean=gains(clean, "jh")["batch size 4096"].mean,
        noisy=pooled(gains(noisy, "jh", column=EARLY_STOPPED).values()).mean,
        cheap=rivals.gain(fair, "best-jh", "baseline", noise=0.0, schedule="augmented").mean,
    )


def main() -> None:
    for page, chapters in PAGES.items():
        text = BLOCK.sub(findings(chapters), page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
    use_style()
    results = shipped_results("batch-size", scale="full")
    # The digest lets a test notice a stale picture without comparing pixels.
    metadata = {"Software": None, "Records": results.digest}
    plot_accuracy(results).savefig(PICTURE, dpi=130, facecolor="white", metadata=metadata)


if __name__ == "__main__":
    main()
