"""Make a store of three short axes, whose releases are real and whose verdicts are the test's own."""

from compat.answers.answerer import Answerer
from compat.model.measurements import (
    Batch,
    Heading,
    Misfit,
    SweptRelease,
    Verdicts,
    fold_own_table,
    fold_table,
    store_of,
)
from compat.model.results import StackInfo
from compat.model.setup import PARTS

PASS = Verdicts(parts=dict.fromkeys(PARTS, "pass"))
OTHER_DRAW = Verdicts(parts=PASS.parts | {"continuation": "corrupt"}, findings=("prng-default",))
# For each library: its releases with their days, and the JAX beside which each was measured.
AXES = {
    "equinox": {
        "0.11.3": ("2024-01-01", "0.4.30"),
        "0.11.9": ("2024-11-01", "0.4.30"),
        "0.13.0": ("2025-07-01", "0.6.0"),
    },
    "optax": {"0.2.0": ("2024-01-01", "0.4.30"), "0.2.4": ("2024-11-01", "0.4.30"), "0.2.5": ("2025-06-01", "0.6.0")},
    "jax": {"0.4.30": ("2024-01-01", "0.4.30"), "0.4.38": ("2024-12-01", "0.4.38"), "0.6.0": ("2025-04-01", "0.6.0")},
}
TOO_OLD = Misfit(
    release="0.4.38",
    other="equinox",
    fails_with="0.11.3",
    works_with="0.11.9",
    workloads=("equinox",),
    stage="import",
    error="AttributeError: jax.core has no Thing",
)


def axis(library, failures=None, resized=None, misfits=()):
    """The others stay as far as they allow: from JAX 0.4.38, Equinox must be 0.11.9."""
    stacks = [
        {"jax": jax, "equinox": "0.11.3" if jax == "0.4.30" else "0.11.9", "optax": "0.2.0", library: version}
        for version, (_, jax) in AXES[library].items()
    ]
    cells = {
        (row, column): OTHER_DRAW if (one["jax"] < "0.5") != (other["jax"] < "0.5") else PASS
        for row, one in enumerate(stacks)
        for column, other in enumerate(stacks)
    }
    needs = {("equinox", "0.13.0"): {"jax": ">=0.6"}, ("optax", "0.2.5"): {"jax": ">=0.4.38"}}
    return Batch(
        library=library,
        date="2026",
        stacks={f"{library}=={each[library]}": StackInfo(packages=each, framework="jax") for each in stacks},
        releases=[
            SweptRelease(version=v, day=day, requires=needs.get((library, v), {}))
            for v, (day, _) in AXES[library].items()
        ],
        misfits=misfits,
        tables=[
            fold_table(Heading("equinox", "", "same", "1x4", "1x4"), 3, cells | (failures or {})),
            fold_own_table(Heading("equinox", "", "fewer", "1x4", "1x2"), resized or [PASS] * 3),
        ],
    )


def answerer_with(*changed):
    return Answerer(store_of([axis("equinox"), axis("optax"), axis("jax", misfits=[TOO_OLD]), *changed]))


def ask(answerer, save, load, move="same"):
    [question] = answerer.known.questions((save, load), (None, None))
    return answerer.answer("equinox", question.save, question.load, move), question
