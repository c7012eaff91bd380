# %% [markdown]
# (why-it-helps)=
# # Does smoothness explain the gain?
#
# JH often beats plain training, the *baseline*. The paper's thesis is that it does so by making the network
# smooth in its weights: small derivatives $J$ and $H$ make the Jensen gaps on training and test data agree.
# But almost anything that hinders fitting can beat a baseline with no regularizer, so a gain is no evidence
# for that story. The paper does not measure the story's quantities. Every one of our runs does.
#
# So we can ask two things. Do the methods that bring the Jensen gaps together gain, and only they? And over
# all of our runs, do the smoother networks overfit less?
#
# ## What the theory suggests
#
# {prf:ref}`Theorem 3.3 <result-3-3>` charges the price
#
# $$
# \Omega=\mathrm{Jen}_Q[L_D]-\mathrm{Jen}_Q[L_S]
# $$
#
# for using the mean of $Q=\mathcal N(w,\sigma^2I)$ in place of a draw from it. Here $L_D$ is the loss on
# the distribution and $L_S$ that on the training set. A {prf:ref}`Jensen gap <result-3-6>` is the loss at
# $w$ less its mean under $Q$. For a small $\sigma$ it is about $-\sigma^2/2$ times the trace of the loss's
# Hessian in the weights.
#
# Take one example $i$. Write $J_i$ for the Jacobian of its scores in the weights, and $H_{i,k}$ for the
# Hessian of score $k$. Write $g$ and $A$ for the gradient and the Hessian of the loss in the *scores*. By
# the chain rule, the example's gap is
#
# $$
# \begin{aligned}
# \mathrm{Jen}_Q\approx-\frac{\sigma^2}2\Big(&\operatorname{tr}\big(J_i^\top AJ_i\big)\\
# &+\sum_kg_k\operatorname{tr}H_{i,k}\Big).
# \end{aligned}
# $$
#
# For cross-entropy the eigenvalues of $A$ lie between 0 and $\frac12$. So the first term in the bracket is
# at most half of the sum of the squares in $J_i$, and the second vanishes with the Hessians. Those sums of
# squares, averaged over the examples, are $J$ and $H$. A penalty on them should shrink both gaps, and leave
# less room for their difference. This argument predicts no sign, so we ask whether $\lvert\Omega\rvert$ falls.
#
# Every run ends by {ref}`measuring both gaps <measure-jensen-gap>`, with noise of $\sigma=0.003$ and of
# $0.03$ on the effective weights, on up to 4,096 training and as many test images. If some training labels
# were wrong, it takes the test labels to be wrong as often: the theory compares a sample with the
# distribution that it came from. Unless we say otherwise, gaps are at the smaller $\sigma$, in units of
# $\sigma^2$.
#
# ## Two cures for one illness
#
# We train on digits with 20% wrong labels, as in {ref}`label-noise`, and add a rival to JH: strong *weight
# decay*, which shrinks every weight a little at each step. For each run we print the test accuracy, $J$,
# the Jensen gaps on the training set $S$ and on the distribution $D$, and their difference.

# %%
import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display
from scipy.special import logsumexp

from pacutils.experiments import RunSettings, run_experiment, shipped_results, train
from pacutils.experiments.claims import (
    FINAL,
    gains,
    judged,
    markdown_table,
    measured,
    overview,
    paper,
    rivals,
    signed,
    smoothness,
)
from pacutils.experiments.data import load_digits
from pacutils.plots import glue, use_style

use_style()

# %% tags=["nbval-ignore-output"]
CURES = {"baseline": {}, "JH": {"strength": 1e-3}, "weight decay": {"weight_decay": 3}}

runs, J, gaps = {}, {}, {}
print("              test      J  gap S  gap D        Ω")
for name, cure in CURES.items():
    settings = RunSettings.at_scale("smoke", noise=0.2, batch_size=128, epochs=25, **cure)
    runs[name] = run = train(settings, load_digits())
    J[name], found = run.measurements["train"]["J"], run.measurements["jensen_gaps"][0]
    gaps[name] = gap = {part: value / found["sigma"] ** 2 for part, value in found.items()}
    print(
        f"{name:12}  {run.test_accuracy:4.0%} {J[name]:6,.0f}  {gap['train']:5.0f}  "
        f"{gap['test']:5.0f} {gap['difference']:3.0f} ± {gap['difference_error']:2.0f}"
    )

# %%
for name in ("JH", "weight decay"):
    assert runs[name].test_accuracy > runs["baseline"].test_accuracy + 0.02
assert J["JH"] < J["baseline"] / 5 and J["weight decay"] > J["baseline"]
for part in ("train", "test"):
    assert gaps["weight decay"][part] < gaps["baseline"][part] < 3 * gaps["JH"][part] < 0

# %% [markdown]
# JH does what it was built for: $J$ falls, and both gaps shrink with it. Weight decay raises the
# accuracy too, while it makes $J$ and the gaps *larger*. So a small $J$ is not necessary for a gain.
#
# The last column is $\Omega$ with its standard error. It is a small difference of large numbers, and a few
# hundred digits are too few to compare it between runs. For that we need CIFAR-10.
#
# (closing-omega)=
# ## Which methods close Ω, and which gain?
#
# Here are six ways to train on clean CIFAR-10 at our small {ref}`desk scale <experiment-protocol>`, each
# over five seeds. *SAM* takes each gradient a little way uphill {cite:p}`foret2021`. *J every 4* penalises $J$
# alone, on every fourth step. The *placebo* adds noise to the gradient, as much as JH's estimate has, and no
# penalty. It keeps JH's settings, and {ref}`the others each tune their own <comparison-protocol>`. The gain is
# in points of test accuracy over the baseline, at the last epoch, with its 95% interval.

# %% tags=["hide-input"]
fair = shipped_results("comparison", noise=0.0)
methods = fair.cells.query("schedule == 'fixed'").set_index("arm")["label"]


def mean(method, column, factor=1.0):
    return measured(fair, method, schedule="fixed", column=column, factor=factor).mean


omega = {method: mean(method, "gap_difference@0.003", 0.003**-2) for method in methods.index}
gain = {each: rivals.gain(fair, each, "baseline", noise=0.0, column=FINAL) for each in omega}

assert all(
    abs(omega[each]) < 0.03 * -omega["baseline"] for each in ("jh", "j-every-4", "sam", "placebo")
)
assert omega["weight-decay"] < 0.8 * omega["baseline"]
assert [each for each in gain if gain[each].interval[0] > 0] == ["weight-decay", "j-every-4", "jh"]

rows = [
    [
        label,
        f"{mean(method, 'train_J', 1e-3):.1f}",
        signed(omega[method], 0),
        "" if method == "baseline" else gain[method].as_difference(),
    ]
    for method, label in methods.items()
]
Markdown(markdown_table(["method", "J, thousands", "Ω", "gain"], rows))

# %% [markdown]
# JH does close $\Omega$, from {glue:text}`baseline_omega` to {glue:text}`jh_omega`, and it gains. But the other rows do not bear out a link.
#
# - **SAM and the placebo close $\Omega$ too, and neither shows a clear gain.** SAM may have a small one.
#   The placebo fits its training set poorly. One of its runs collapsed, and the other four average {glue:text}`placebo_others` points.
# - **Weight decay gains, and leaves $\Omega$ almost where it was,** with a larger $J$ than the baseline's. It
#   does so at a much higher learning rate, and with both stopped early its gain is undecided.
# - **On a wider network JH smoothed, and gained no accuracy.** In our one untuned pair of runs at the
#   `paper` scale and batch size 1024, it cut $J$ and $H$ over {glue:text}`paper_shrink`-fold, and $\Omega$ from {glue:text}`paper_baseline_omega` to
#   {glue:text}`paper_jh_omega`. The test loss fell from {glue:text}`paper_baseline_loss` to {glue:text}`paper_jh_loss`, while the accuracy went from
#   {glue:text}`paper_baseline`% to {glue:text}`paper_jh`%. Merely shrinking the baseline's scores would lower its loss too, and we have
#   not tried how far.
#
# Look at the sign, too. A baseline that has fitted its training set has a *negative* $\Omega$: noise on the
# weights hurts it more on test images. Theorem 3.3 charges $\Omega$ with its sign, so there JH *raises* the
# charge. It makes the noisy network a faithful stand-in for the one at the mean, which is not the same as
# making the bound small.

# %% tags=["hide-input"]
pair = shipped_results("untuned", scale="paper", noise=0.0).runs.set_index("arm")
wide = {}
for method, run in pair.iterrows():
    wide[f"paper_{method}"] = f"{100 * run[FINAL]:.2f}"
    wide[f"paper_{method}_loss"] = f"{run['test_loss']:.2f}"
    wide[f"paper_{method}_omega"] = signed(run["gap_difference@0.003"] / 0.003**2, 0)
glue(
    baseline_omega=signed(omega["baseline"], 0),
    jh_omega=signed(omega["jh"], 0),
    placebo_others=signed(np.mean(sorted(gain["placebo"].values)[1:]), 1),
    paper_shrink=int(
        min(pair.loc["baseline", x] / pair.loc["jh", x] for x in ("test_J", "test_H"))
    ),
    **wide,
)

# %% [markdown]
# (what-predicts-the-gap)=
# ## What predicts overfitting?
#
# A few counterexamples leave room for a tendency. So we take every CIFAR-10 run that ships with the book,
# of every scale, the tuning runs included. For each we have four candidates: $J$, $H$, $\Omega$, and the
# norm of the effective weights, which enters the bound through its KL term. We add a yardstick that needs
# no theory, the *fit*: how low the training loss is.
#
# We ask whether they rank the runs as three outcomes do: the test loss less the training loss, the same
# gap in the error rate, and the test error itself. The measure is **Kendall's rank correlation** $\tau$.
# Take two runs. If the one with the larger $J$ also has the larger gap, count $+1$, and otherwise $-1$. The
# mean over all pairs is $\tau$. It is 0 for a coin toss, and at 0.5 three pairs in four are ordered rightly.
#
# The {glue:text}`run_count` runs are not independent, and an interval that took them to be would be far too narrow.
# So we first average the seeds of each way of training, which leaves {glue:text}`recipe_count` *recipes*. These fall into
# {glue:text}`setting_count` *settings*, each a scale, a batch size, clean or wrong labels, and augmentation or none. The
# recipes of a setting come from the same searches, so it is the settings that we count.
#
# - **Within a setting:** we find $\tau$ in each of the {glue:text}`large_setting_count` settings that have five recipes or
#   more, and take the t interval of those values.
# - **Across settings:** we pair only recipes from different settings, and give each pair of settings the same
#   weight. The interval comes from leaving out one setting at a time, the jackknife. A setting with one
#   recipe counts as much as any other, so a few runs can move these results.

# %%
recipes = smoothness.recipes()
MEASURES = {
    "J": "J",
    "H": "H",
    "abs_omega": "|Ω|",
    "abs_wide_omega": "|Ω| at σ = 0.03",
    "omega": "Ω with its sign",
    "norm": "the norm",
    "fit": "the fit",
}
OUTCOMES = {
    "loss_gap": "The gap in loss",
    "error_gap": "The gap in error",
    "test_error": "The test error",
}
within, across = (
    {
        (measure, outcome): tau(recipes, measure, outcome)
        for measure in MEASURES
        for outcome in OUTCOMES
    }
    for tau in (smoothness.within, smoothness.across)
)

# %% mystnb={"figure": {"caption": "How well each quantity ranks the runs, with 95% intervals. To the right of 0, a larger value goes with a worse outcome, as the thesis would have it. An interval that crosses 0 shows nothing.", "name": "fig-what-predicts"}, "image": {"alt": "Rank correlations with intervals, of seven quantities with the gap in loss, the gap in error and the test error, within a setting and across settings. The table below says which are above zero."}} tags=["hide-input"]
figure, panels = plt.subplots(3, figsize=(5, 7.6), sharex=True)
KINDS = [("within a setting", within, -0.17, "black"), ("across settings", across, 0.17, "white")]
for axes, (outcome, title) in zip(panels, OUTCOMES.items(), strict=True):
    for label, taus, shift, fill in KINDS:
        found = [taus[measure, outcome] for measure in MEASURES]
        means, reaches = np.transpose([(tau.mean, tau.interval[1] - tau.mean) for tau in found])
        places = np.arange(len(MEASURES)) + shift
        look = {"color": "black", "mfc": fill, "elinewidth": 1, "capsize": 0, "label": label}
        axes.errorbar(means, places, xerr=reaches, fmt="o", **look)
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_yticks(range(len(MEASURES)), MEASURES.values())
    axes.set(title=title, xlim=(-1, 1), ylim=(len(MEASURES) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
axes.set(xlabel="Rank correlation τ", xticks=[-1, -0.5, 0, 0.5, 1])
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
plt.show()

# %% [markdown]
# The table names the quantities whose whole interval lies above 0, and gives the correlation of $J$.


# %% tags=["hide-input"]
def written(tau):
    low, high = (signed(end) for end in tau.interval)
    return f"{signed(tau.mean)} ({low}\u00a0to\u00a0{high})"


def predictors(taus, outcome):
    names = [name for key, name in MEASURES.items() if taus[key, outcome].interval[0] > 0]
    return ", ".join(names).replace("|", r"\|") or "none"


rows = [
    [f"{title}, {label}", predictors(taus, outcome), written(taus["J", outcome])]
    for outcome, title in OUTCOMES.items()
    for label, taus in (("within", within), ("across", across))
]
Markdown(markdown_table(["outcome", "predicted by", "τ of J"], rows))

# %% [markdown]
# Within a setting, the correlation with the gap in loss is {glue:text}`j_loss_gap` for $J$, {glue:text}`omega_loss_gap` for
# $\lvert\Omega\rvert$ and {glue:text}`norm_loss_gap` for the norm. The best predictor of that gap is {glue:text}`best_predictor`, at
# {glue:text}`best_loss_gap`. The fit has an unfair start, since the training loss is one half of the gap. Still, it is a
# warning: a network that fits less closely treats training and test images more alike in many respects, and
# smoothness may be just one of them.
#
# A small gap is not the aim, for a network that learns nothing has none. With the test error, $J$'s
# correlation is {glue:text}`j_test_error` within a setting, where the fit's is {glue:text}`fit_test_error`. Across settings $J$'s is
# {glue:text}`j_test_error_across`. Even the first reflects only that recipes with the penalty do better than those
# without: inside either group, $J$ does not rank the test error. We made that split afterwards.

# %% tags=["hide-input"]
for _, group in recipes.groupby("penalised"):
    low, high = smoothness.within(group, "J", "test_error").interval
    assert low < 0 < high

# %% [markdown]
# We planned this analysis with the `desk` runs in view. Its correlations are among the recipes that our
# searches happened to try, and none shows a cause. The
# settings share their images and their seeds, which the intervals do not cover, and they are not widened
# for their number. Noise in the measurement makes $\lvert\Omega\rvert$ too large on average, most of all where
# the gaps are large. And $\Omega$ is measured on test images, so unlike the others it cannot predict without them.

# %% tags=["hide-input"]
best = max(MEASURES, key=lambda measure: within[measure, "loss_gap"].mean)
is_clear = all(within["J", gap].interval[0] > 0 for gap in ("loss_gap", "error_gap"))
glue(
    tendency="tend to" if is_clear else "do not clearly",
    run_count=int(recipes["runs"].sum()),
    recipe_count=len(recipes),
    setting_count=recipes["setting"].nunique(),
    large_setting_count=len(within["J", "loss_gap"].values),
    j_loss_gap=signed(within["J", "loss_gap"].mean),
    j_error_gap=signed(within["J", "error_gap"].mean),
    omega_loss_gap=signed(within["abs_omega", "loss_gap"].mean),
    norm_loss_gap=signed(within["norm", "loss_gap"].mean),
    best_predictor=MEASURES[best],
    best_loss_gap=signed(within[best, "loss_gap"].mean),
    j_test_error=signed(within["J", "test_error"].mean),
    fit_test_error=signed(within["fit", "test_error"].mean),
    j_test_error_across=signed(across["J", "test_error"].mean),
)

# %% [markdown]
# (noisy-controls)=
# ## Which parts of JH matter?
#
# One more experiment takes JH apart, on CIFAR-10 with 20% wrong labels at the `desk` scale's largest batch
# size. Beside weight decay and SAM it has these methods. Each tunes one setting, and all but the first two
# keep the baseline's learning rate.
#
# | method | what it does |
# | --- | --- |
# | Slow learning | The baseline, at learning rates that reach below the paper's range |
# | Early stopping | The same runs, each stopped at its best validation epoch |
# | J without H | Leaves out the Hessian term |
# | JH and a norm penalty | Keeps JH's strength, and adds the squared norm of the effective weights |
# | JH on unlabelled images | Evaluates JH on images outside the training and validation sets |
#
# SAM is known to resist wrong labels, and {cite:t}`baek2024` trace that to its effect on the network's
# Jacobian. The last two methods follow two remarks of the paper.

# %% [markdown]
# :::{prf:remark} 9.2 (A norm penalty adds little)
# :label: result-9-2
# :nonumber:
#
# The bounds also grow with the norm of the weights, which suggests penalising the norm of the effective
# weights beside JH. In the authors' preliminary experiments this brought no meaningful gain. They
# suggest that BatchNorm may already control the scale well enough.
# :::
#
# :::{prf:remark} 9.3 (JH needs no labels)
# :label: result-9-3
# :nonumber:
#
# JH is made of derivatives of the scores, so it can be evaluated on unlabelled inputs. That may make it
# useful in semi-supervised or unsupervised learning, which the paper leaves to future work.
# :::

# %%
results = run_experiment("controls")
Markdown(overview(results, {"Ω": ("gap_difference@0.003", 0.003**-2)}))

# %% [markdown]
# In our runs the baseline is far from fitting its training set here, and its $\Omega$ is positive. Every
# other method with an $\Omega$ in the table lowers it, and slow learning, which knows nothing of Jacobians,
# lowers it more than JH does. Nearly all inherit a learning rate from the end of its range, so take the
# accuracies as a first look. {ref}`worth-it` compares JH with its rivals fairly.
#
# Remark 9.2 gives no numbers, and names neither the form of the penalty nor the setting of its test, so those
# are our choice. Remark 9.3 only hopes that needing no labels is useful, and we test the simplest version of
# that hope. JH had the smallest strength on offer here, and J alone at four times that did as well as JH with
# the norm penalty. So that penalty's gain may show only that JH was too weak. The verdicts follow {ref}`the book's rule <verdict-rule>`.

# %% tags=["hide-input"]
labels = dict(zip(results.cells["arm"], results.cells["label"], strict=True))


def ask(question, method, other):
    def lead(column):
        if method not in labels:  # the larger scales leave no image unlabelled
            return {}
        (gain,) = gains(results, method, over=other, column=column).values()
        return {f"{labels[method]} against {labels[other]}": gain}

    return judged(question, lead, ours=True)


display(
    ask("Does the Hessian term add to the gain?", "jh", "j-only"),
    paper.remark_9_2(results),
    ask("Does JH on unlabelled images improve on the baseline?", "jh-unlabelled", "baseline"),
    ask("Does it beat JH on the training images?", "jh-unlabelled", "jh"),
)

# %% [markdown]
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
# - We find no sign that $\Omega$ tells which methods gain. At the `desk` scale JH, SAM and a placebo all close
#   it, and of these only JH clearly gains. Weight decay gains at the last epoch without closing it.
# - Within a setting, networks with a smaller $J$ {glue:text}`tendency` overfit less. Its rank correlation is
#   {glue:text}`j_loss_gap` with the gap in loss and {glue:text}`j_error_gap` with the gap in error. A low training loss
#   ranks both gaps at least as well.
# - A smaller loss need not mean fewer errors. In one pair of runs on a wide network, JH nearly halved the
#   test loss and gained no accuracy.
# - A measured $\Omega$ is an estimate of one term of the bound. It is neither a cause nor a certificate.
# :::
#
# ## Exercises
#
# :::{exercise}
# :label: exercise-gap-exponent
#
# Our expansion says that a gap grows like $\sigma^2$. Every run measures it at two values of $\sigma$. Find
# the exponent between them for the three runs on the digits.
# :::
#
# :::{solution-start} exercise-gap-exponent
# :class: dropdown
# :::
#
# It is close to 2, so the expansion still holds at the larger $\sigma$ on this small network. On a wider
# one the same $\sigma$ adds up over more weights, and it need not.

# %% tags=["nbval-ignore-output"]
exponents = {}
for name, run in runs.items():
    small, large = run.measurements["jensen_gaps"]
    exponents[name] = np.log(large["test"] / small["test"]) / np.log(
        large["sigma"] / small["sigma"]
    )
    print(f"{name:12}   {exponents[name]:.2f}")

# %%
assert all(abs(exponent - 2) < 0.25 for exponent in exponents.values())

# %% [markdown]
# :::{solution-end}
# :::
#
# :::{exercise}
# :label: exercise-gap-labels
#
# We took care to measure the test gap under noisy labels. Show that for a *linear* model the Jensen gap
# of cross-entropy does not depend on the label at all. Which term of our expansion does?
# :::
#
# :::{solution-start} exercise-gap-labels
# :class: dropdown
# :::
#
# Cross-entropy is $\ln\sum_ke^{z_k}-z_y$, and the label enters only through $z_y$. If the scores are
# linear in the weights, noise leaves the mean of $z_y$ alone, and it drops out of the gap. In a network
# the mean moves by about $\frac{\sigma^2}2\operatorname{tr}H_{i,y}$. So in our expansion labels reach the
# gap only through the Hessian term, where $g$ is the softmax less the one-hot label.

# %%
rng = np.random.default_rng(0)
W, x, draws = rng.normal(size=(3, 4)), rng.normal(size=4), rng.normal(size=(5000, 3, 4))
noisy = W + 0.3 * np.concatenate([draws, -draws])


def gap_by_label(scores):
    def losses(weights):
        z = scores(weights)
        return logsumexp(z, axis=-1, keepdims=True) - z

    return losses(W) - losses(noisy).mean(0)


linear, curved = gap_by_label(lambda W: W @ x), gap_by_label(lambda W: np.tanh(W @ x))
assert np.ptp(linear) < 1e-12 and np.ptp(curved) > 0.01
print(f"linear scores: {linear.round(3)}\ncurved scores: {curved.round(3)}")

# %% [markdown]
# :::{solution-end}
# :::
