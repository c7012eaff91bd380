# %% [markdown]
# (claims)=
# # The paper's claims, and our verdicts
#
# This page says what {cite:t}`lemirepaquin2026` claim, what we found, and what we would do in practice.
# We judge the **first version** of the paper, arXiv 2606.19105v1. A second exists, which we have not
# checked. Figure and table numbers are the paper's.
#
# ## The theory
#
# We worked from a damaged text copy of the paper, and rebuilt each formula from its proof. The verdicts
# are about the results as we reconstructed them. The [index of results](../book/results.md) links to each.
#
# | the paper says | we found |
# | --- | --- |
# | The theorems, propositions, lemmas and corollaries of sections 3 to 8 | {ref}`They hold <notes-on-the-paper>` |
# | Remark 7.11: the analysis carries over to bounded noise | Its Jacobian half holds. Its Hessian half {ref}`needs a further factor <notes-bounded-noise>` |
# | Figure 1: the bound for bounded losses is the smaller, and so the better, of its two | {ref}`Reproduced <comparing-bounds>`, except where the weights are kept very small |
# | Figure 2: for weights of moderate size it beats the classical Rademacher bound | Reproduced as printed. With tight constants in both, {ref}`little of the lead is left <comparing-bounds>` |
# | Remark 9.3: JH needs no labels | True by its definition |
#
# ## How to read the experiments
#
# The paper trains a small convolutional network on CIFAR-10. Its *baseline* minimises the cross-entropy
# alone. {term}`JH` adds a penalty on the first and second derivatives of the network's scores in its
# weights, times a coefficient, the *strength*. The learning rate and the strength are *tuned*: chosen by
# the accuracy on images that are held out for validation. We repeat the experiments at two sizes.
#
# | scale | images | batch sizes |
# | --- | --- | --- |
# | `full` | The official CIFAR-10, 45,000 at 32×32, as in the paper | 256, 1024, 4096 |
# | `desk` | A quarter as many from a JPEG copy, at 16×16, on a narrower network | 64, 256, 1024 |
#
# A row leads with `full` if all of its comparisons are complete there, and otherwise with `desk`. A
# verdict at `desk` does not show what happens at the paper's size, and even at `full` the network is our
# reading of a short description. We chose it after trials in which JH gained, and a wider one showed no gain in one pair of runs.
#
# Each number is a difference in percentage points of test accuracy, with its 95% interval over the random
# seeds. The italics say which way it must lie. A claim is **reproduced** if the whole interval lies that
# way, **not reproduced** if it lies the other way, and otherwise **undecided**
# ({ref}`the rule <verdict-rule>`). The first verdict is for the last epoch, as in the paper. *Stopped
# early* takes each run at its best validation epoch instead. A † means that tuning chose the largest or
# smallest value on offer, so a better one may lie beyond.

# %% tags=["hide-input"]
from functools import cache

from IPython.display import Markdown

from pacutils.experiments import shipped_results
from pacutils.experiments.claims import FINAL, paper, rivals, verdict_table
from pacutils.plots import glue

shipped = cache(shipped_results)


def verdicts(judge, *experiments):
    def at(scale):
        return judge(*(shipped(name, scale=scale) for name in experiments))

    return Markdown(verdict_table({scale: at(scale) for scale in ("full", "desk")}))


# %% [markdown]
# ## Figure 3: batch size
#
# Training takes 40 epochs. *Longer training* gives larger batches more epochs, to make up for some of the
# steps that they lose. The evidence is in {ref}`batch-size`.
#
# At `full`, **JH gains** {glue:text}`batch_size.ipynb::full_gain:s` points at batch size 4096, at the last epoch. Stopped early,
# that gain is undecided, at {glue:text}`batch_size.ipynb::full_early_gain:s`. The first row is judged by the average
# over the three sizes. That is undecided even at the last epoch, as are the gains at 256 and 1024. We did not tune 1024: its settings are
# the geometric mean of the other two. **The baseline does get worse as the batch grows, and faster than JH.**

# %% tags=["hide-input"]
verdicts(paper.figure_3, "batch-size")

# %% [markdown]
# ## Figure 4: label noise
#
# A fifth of the training and validation labels are wrong. The evidence is in {ref}`label-noise`.
#
# At `full`, **JH gains** {glue:text}`label_noise.ipynb::full_noisy_gain:s` points at the last epoch, far more than on clean labels.
# Stopped early it gains {glue:text}`label_noise.ipynb::full_noisy_early_gain:s`. That may flatter JH, since we tune at the last epoch: at batch size 256,
# retuning only the baseline's rate for early stopping halved the lead on one seed. At `desk`, with wider tuning and both stopped early,
# {ref}`we found no clear gain from JH <worth-it>`.

# %% tags=["hide-input"]
verdicts(paper.figure_4, "label-noise", "batch-size")

# %% [markdown]
# ## Figure 5: the choice of weights
#
# With BatchNorm, JH depends on the weights in which the derivatives are taken: the *raw* ones, the
# *normalized* ones, which have norm 1 in each layer, or the *effective* ones, with BatchNorm folded in. We
# take a *meaningful* gain to be one point or more. The evidence is in {ref}`which-weights`.

# %% tags=["hide-input"]
verdicts(paper.figure_5, "weights")

# %% [markdown]
# ## Table 1: how JH is estimated
#
# JH is estimated on a few images of each batch, the *sub-batch*, along random directions, the *probes*.
# Our runs use {ref}`a cheaper estimator <estimating-jh>` than the paper's. The evidence is
# {ref}`in the chapter on batch size <table-one>`.
#
# At `full` we have the table's first two rows, at batch size 4096 for 160 epochs, with one seed and the settings tuned for 40.
# JH gains {glue:text}`batch_size.ipynb::table_gain:s` points against the paper's +2.35, from a baseline {glue:text}`batch_size.ipynb::table_below:s` points lower. One seed
# gives no interval, so the verdicts are those of `desk`, at batch size 1024 for 40 epochs.

# %% tags=["hide-input"]
verdicts(paper.table_1, "estimator-settings")

# %% [markdown]
# ## Remark 9.2: a norm penalty
#
# The paper does not name the setting of this test. Ours has wrong labels, and {ref}`is here <noisy-controls>`.
# JH had the smallest strength on offer in it, so a gain from the norm penalty may show only that JH was too weak.

# %% tags=["hide-input"]
verdicts(lambda results: [paper.remark_9_2(results)], "controls")

# %% [markdown]
# ## Beyond the paper's tables
#
# **On a wide network, JH cut the loss and not the errors.** We have one run of the baseline and one of JH
# on a network four times as wide as `desk`'s, with all 45,000 images of the JPEG copy, batch size 1024 and nothing tuned. JH
# made both derivative terms over {glue:text}`paper_shrink` times smaller, and cut the test loss from {glue:text}`paper_baseline_loss` to
# {glue:text}`paper_jh_loss`. Its test accuracy was {glue:text}`paper_jh`%, against the baseline's {glue:text}`paper_baseline`%. One pair
# neither confirms nor refutes the paper. At that batch size, two of three seeds gained almost nothing on `full`'s network too.
#
# **We find no sign that the theory's price Ω tells which methods gain.** At `desk`, JH brings it close to 0.
# So does mere noise in the gradient, with no clear gain. Weight decay, at a much higher learning rate, gains at
# the last epoch without doing so.
# {ref}`why-it-helps` has the evidence, and asks over all of our runs whether smoother networks overfit less.
#
# **At `desk`, JH is not clearly better than its rivals.** The paper compares it with the baseline alone.
# With each method tuned alike and stopped early, JH's lead over weight decay is {glue:text}`jh_over_decay` points on clean
# labels and {glue:text}`noisy_jh_over_decay` with wrong ones. A cheaper form did about as well or better: J, the term with first
# derivatives, alone and on every fourth step. Its leads over weight decay are {glue:text}`cheap_over_decay` and
# {glue:text}`noisy_cheap_over_decay`, in comparisons that we chose after seeing the results. With wrong labels its
# lead over {term}`SAM` is undecided. See {ref}`worth-it`. At `full` the only rival so far is early stopping, which JH beats
# with wrong labels, at rates tuned for the last epoch.
#
# (recommendation)=
# ## What to use
#
# :::{admonition} Our recommendation
# :class: tip
#
# Keep your data augmentation and your usual weight decay. Beside them, try **J alone on every fourth
# step**: `JHRegularizer(model, lipschitz=0, every=4)`. Start from the strength at which the penalty is
# about 0.02 of the initial loss, which is `jh.strength(x, share=0.02)`, and
# {ref}`tune it <choose-the-strength>`. On our small network it added about one point to augmentation.
# Whether it adds to augmentation and weight decay together is undecided.
# :::

# %% tags=["hide-input"]
pair = shipped_results("untuned", scale="paper", noise=0.0).runs.set_index("arm")
baseline, jh = pair.loc["baseline"], pair.loc["jh"]
leads = {
    f"{prefix}{name}_over_decay": rivals.gain(
        shipped("comparison"), arm, "weight-decay", noise=noise
    ).as_difference()
    for prefix, noise in (("", 0.0), ("noisy_", 0.2))
    for name, arm in (("jh", "jh"), ("cheap", "j-every-4"))
}
glue(
    paper_shrink=int(min(baseline[term] / jh[term] for term in ("test_J", "test_H"))),
    paper_baseline_loss=f"{baseline['test_loss']:.2f}",
    paper_jh_loss=f"{jh['test_loss']:.2f}",
    paper_baseline=f"{100 * baseline[FINAL]:.2f}",
    paper_jh=f"{100 * jh[FINAL]:.2f}",
    **leads,
)
