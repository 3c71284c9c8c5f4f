"""A conversion is refused, or a resume from its target goes exactly as one from its source."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from compat.model.errors import UsageError
from tests.checkpoints.flows import convert

TEXT_KEYS = st.sampled_from(["'a'", "'loss'", "'eval/loss'", "'x.y'", "'é'"])


def extras(keys, leaves, containers):
    """Return a strategy for the source text of a trainer's own state."""

    def container(children):
        pairs = st.dictionaries(keys, children, min_size=1, max_size=2)
        dicts = pairs.map(lambda found: "{" + ", ".join(f"{key}: {child}" for key, child in found.items()) + "}")
        lists = st.lists(children, min_size=1, max_size=2).map(lambda found: f"[{', '.join(found)}]")
        forms = {"dict": dicts, "list": lists, "tuple": lists.map("tuple({})".format)}
        forms["defaultdict"] = dicts.map("defaultdict(list, {})".format)
        return st.one_of([forms[name] for name in containers])

    return st.recursive(st.sampled_from(["array(1)", "array(2)", "7", "0.5", *leaves]), container, max_leaves=4)


PLAIN = extras(TEXT_KEYS, ["None", "'text'"], ["dict", "list"])
ODD_KEYS = TEXT_KEYS | st.sampled_from(["3", "'4'", "(1, 2)", "None", "0.5"])
IN_TORCH = st.fixed_dictionaries(
    {
        "route": st.sampled_from(
            ["torch torch", "dcp dcp", "dcp torch", "torch dcp", "torch dcp torch", "torch orbax torch"]
        ),
        "layer": st.sampled_from(["nothing", "batch norm", "observer"]),
        "tied": st.booleans(),
        "optimizer": st.sampled_from(["AdamW", "SGD", "SGD momentum", "Rprop"]),
        "schedule": st.sampled_from(["steps", "cosine", "chained"]),
        "extra": PLAIN | extras(ODD_KEYS, ["None", "b'x'"], ["dict", "list", "tuple", "defaultdict"]),
    }
)
IN_ORBAX = st.fixed_dictionaries(
    {
        "route": st.just("orbax orbax"),
        "module": st.sampled_from(["dense", "mlp/~/linear_0", "a.b"]),
        "key": st.sampled_from([None, "threefry2x32", "rbg"]),
        "prefix": st.sampled_from([None, "model", "my_run"]),
        "digits": st.sampled_from([None, 4]),
        **dict.fromkeys(("metrics", "metadata", "items"), st.booleans()),
        "extra": extras(TEXT_KEYS, ["None", "{}", "[]"], ["dict", "list", "tuple"]),
    }
)
ADAM = {"layer": "batch norm", "tied": True, "optimizer": "AdamW", "schedule": "steps", "extra": "{'eval/loss': 0.5}"}
HAIKU = {"route": "orbax orbax", "module": "mlp/~/linear_0", "key": "rbg", "prefix": "model", "digits": 4}
# These must be converted, so that refusing everything would not pass.
ORDINARY = {
    "torch2.13": [
        {**ADAM, "route": "dcp torch"},
        {**ADAM, "route": "torch orbax dcp"},
        {**ADAM, "route": "torch torch", "layer": "observer", "extra": "{(1, 2): (array(1),), 3: Counter('aab')}"},
    ],
    "0.11": [{**HAIKU, "metrics": True, "metadata": True, "items": True, "extra": "(7, {})"}],
}


def draw_cases(strategy, count):
    found = []

    @settings(
        max_examples=count + 1, derandomize=True, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(strategy)
    def collect(case):
        found.append(case)

    collect()
    return found[1:]  # the first is always the simplest


def outcomes(environment, action, cases):
    command = [environment.interpreter, "-P", "-W", "ignore", Path(__file__).with_name("resumers.py"), action]
    done = subprocess.run(command, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("stack", "strategy", "count"),
    [
        pytest.param("torch2.13", IN_TORCH, 4, id="torch"),
        pytest.param("0.11", IN_ORBAX, 1, id="orbax"),
        pytest.param("torch2.13", IN_TORCH, 120, id="torch-many", marks=pytest.mark.slow),
        pytest.param("0.11", IN_ORBAX, 30, id="orbax-many", marks=pytest.mark.slow),
    ],
)
def test_it_is_refused_or_resumes_as_the_source_does(stack, strategy, count, readers, environments, tmp_path):
    cases = [
        {**case, "format": case["route"].split()[0], "path": str(tmp_path / f"{number}-source")}
        for number, case in enumerate([*ORDINARY[stack], *draw_cases(strategy, count)])
    ]
    assert not any(outcomes(environments[stack], "save", cases))
    sources, targets = [], []
    for number, case in enumerate(cases):
        path, formats = Path(case["path"]), case["route"].split()
        try:
            for hop, to in enumerate(formats[1:]):
                convert(readers, path, path := tmp_path / f"{number}-{hop}.{to}", to)
        except UsageError as error:
            is_ordinary = number < len(ORDINARY[stack])
            assert not path.exists() and not is_ordinary, error
            assert len(set(formats)) > 1 or "allow-list" in str(error), "within one format, everything can be kept"
        else:
            sources.append(case)
            targets.append({**case, "path": str(path)})
    resumed = outcomes(environments[stack], "resume", sources + targets)
    for case, ours, theirs in zip(sources, resumed, resumed[len(sources) :], strict=False):
        assert isinstance(ours, list) or case["format"] == "dcp", ours  # DCP cannot load all that it saves
        assert ours == theirs or isinstance(ours, str), case
