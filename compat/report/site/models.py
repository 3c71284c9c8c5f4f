"""Lay out how each type of model changes a workload's answers, for the page to look up."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer
from compat.answers.axes import Stop
from compat.answers.models import census_of, own_member, with_model
from compat.answers.question import StackSide
from compat.model.architectures import Architecture, type_of
from compat.model.measurements import Table, Verdicts
from compat.model.numbering import Numbering
from compat.subjects.stored import stored_setups
from compat.subjects.workloads import catalog

MODEL = "{model}"  # stands for the type, so that types which behave alike share their answers
UNKNOWN_TYPE = "unknown-type"


@dataclass(frozen=True)
class Evidence:
    """This is what was measured of a model between two sides. Equal evidence changes an answer in the same way."""

    model: Architecture | None
    of_run: Mapping[str, Verdicts]
    swept: Mapping[str, Verdicts]

    def narrow(self, general: Answer) -> Answer:
        if general.is_absent:
            return general
        of_run = self.of_run if general.measured_on else {}
        answer = with_model(replace(general, census=()), self.model, of_run, lambda _: self.swept)
        if not self.model:
            return answer
        gap = _without_names(answer.gap, self.model.type)
        return replace(answer, model=MODEL, classes=(MODEL,) * bool(answer.classes), gap=gap)


class ModelTables:
    def __init__(self, answerer: Answerer, workload: str) -> None:
        self._answerer, self._workload = answerer, workload
        self._library = catalog().workloads[workload].libraries[0]
        self._tables: dict[str, list[tuple[str | None, Table]]] = defaultdict(list)
        for batch in answerer.measurements.batches:
            for table in (each for each in batch.tables if each.model and each.workload == workload):
                self._tables[table.model.partition(".")[0]].append((batch.axis, table))
        self._rows, self._sides = Numbering(), dict[int, StackSide]()
        self._row_by_name: dict[str, int] = {}
        self._allowed: dict[tuple[int, int], set[int]] = defaultdict(set)
        self.row_of = functools.cache(self._find_row)

    def allow(self, save: Stop | StackSide, load: Stop | StackSide, answers: Iterable[int]) -> None:
        """Note that the page can reach these answers between two releases, or between two stacks of the run."""
        self._allowed[self.row_of(save), self.row_of(load)].update(answers)

    def data(self, answers: Numbering) -> dict[str, Any]:
        """Add the narrowed answers to `answers`. The first family stands for no model, and the second for any other."""
        families, types = Numbering({None: 0}), [UNKNOWN_TYPE, *sorted(self._tables)]
        family_of = {name: families[self._behaviour(name)] for name in types}
        models = [None, *{family: Architecture(type=name) for name, family in family_of.items()}.values()]
        generals, cases, narrowed = list(answers), Numbering(), defaultdict[int, dict[int, int]](dict)
        size = len(self._rows)
        tables = [[[0] * size for _ in range(size)] for _ in models]
        gathered: dict[Hashable, list[tuple[int, Evidence]]] = {}
        for (row, column), allowed in self._allowed.items():
            save, load = self._sides[row], self._sides[column]
            of_run = self._answerer.run_models(self._workload, save, load)
            swept = self._answerer.all_swept_models(self._workload, save, load)
            # Gathering the evidence is slow, and most pairs of releases have the very same measurements.
            key = tuple(tuple((name, id(each)) for name, each in some.items()) for some in (of_run, swept))
            if key not in gathered:
                found = (self._evidence(model, of_run, save, load) for model in models)
                gathered[key] = [(cases[self._key_of(each)], each) for each in found]
            for table, (case, evidence) in zip(tables, gathered[key], strict=True):
                table[row][column] = case
                for number in allowed - narrowed[case].keys():
                    general, frameworks = generals[number]
                    narrowed[case][number] = answers[evidence.narrow(general), frameworks]
        rows = Numbering()
        return {
            "types": {name: family_of[name] for name in types[1:]},
            "swept": [name for name in types[1:] if self._has_every_release(name)],
            "rowOf": self._row_by_name,
            "cases": [[rows[tuple(row)] for row in table] for table in tables],
            "rows": list(rows),
            "narrowed": [list(itertools.chain(*narrowed[case].items())) for case in range(len(cases))],
        }

    def _evidence(
        self, model: Architecture | None, of_run: Mapping[str, Verdicts], save: StackSide, load: StackSide
    ) -> Evidence:
        if not model:
            return Evidence(None, of_run, {})
        own = {member: of_run[member] for member in model.among(list(of_run))}
        return Evidence(model, own, self._answerer.swept_models(self._workload, save, load, model))

    def _find_row(self, place: Stop | StackSide) -> int:
        """Releases share a row if the run has neither, and the sweep of models does not tell them apart."""
        key: Hashable
        if isinstance(place, StackSide):
            key = name = place.reference
            side = place
        else:
            name, version = f"=={place.release.version}", place.release.version
            side = self._answerer.known.of_releases({self._library: version}, place.batch.framework)
            tables = (table for table in place.batch.tables if table.model)
            in_run = any(each.version_of(self._library) == version for each in self._answerer.sides)
            key = in_run and version, *(table.locate(place.position, place.position) for table in tables)
        self._sides.setdefault(row := self._rows[key], side)
        self._row_by_name[name] = row
        return row

    def _has_every_release(self, name: str) -> bool:
        is_own = own_member(self._workload, Architecture(type=name))
        return bool(is_own) or any(axis for axis, _ in self._tables[name])

    def _behaviour(self, name: str) -> Hashable:
        tables = ((axis, table.model_dump_json(exclude={"model"})) for axis, table in self._tables.get(name, ()))
        return self._known_of(name), tuple((axis, _without_names(text, name)) for axis, text in tables)

    def _key_of(self, evidence: Evidence) -> Hashable:
        if not evidence.model:
            return census_of(evidence.of_run)
        name = evidence.model.type
        texts = ([each.model_dump_json() for each in some.values()] for some in (evidence.of_run, evidence.swept))
        return self._known_of(name), tuple(_without_names(str(some), name) for some in texts)

    def _known_of(self, name: str) -> Hashable:
        """Return what bears on a type's answers where the type was not measured apart."""
        return _findings_set_up_with(name), own_member(self._workload, Architecture(type=name))


@functools.cache
def _findings_set_up_with(model: str) -> frozenset[str]:
    setups = stored_setups().items()
    return frozenset(name for name, setup in setups if setup.model and type_of(setup.model) == type_of(f"{model}."))


def _without_names(text: str, model: str) -> str:
    """Replace a type of model, and the class after it."""
    return re.sub(rf"(?<![\w-]){re.escape(model)}(\.[A-Z]\w+)?(?![\w-])", MODEL, text)
