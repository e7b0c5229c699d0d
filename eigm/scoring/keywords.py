"""One answer's keywords, read as `eigm.read` and `encode` read a row, but without a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from pandas.api.types import is_list_like

from eigm.data.clocks import check_alike, check_one_unit
from eigm.data.columns import cells
from eigm.data.labels import label_text, skill_components, skill_text
from eigm.data.lanes import round_up
from eigm.data.read.bank import LARGEST_USUAL_LOGIT
from eigm.data.roles import KEYS, REQUIRED, called, candidates, plain
from eigm.errors import DataError, listed, warn_of_data
from eigm.scoring.mismatches import new_to_the_fit
from eigm.scoring.scorer import Scorer

COLUMN_OF_SLOT = {"component": "skill", "bank": "item"}
MOST_SLIPPED = 2  # letters that a misspelling adds or drops
LEAST_WIDTH = 8  # every answer has room for this many single skills, so that a new mix compiles nothing


class Answer(NamedTuple):
    inputs: list[float]
    labels: dict[str, list[str]]  # by kind, the slots that it names
    width: int
    columns: Mapping[str, Any]  # as given or implied


def width_for(skills: int) -> int:
    return round_up(skills, LEAST_WIDTH)


def learner_of(value: Any) -> str:
    if not (learner := label_of("learner", value)):
        raise DataError(f"learner={value!r} names no learner")
    return learner


def outcome_of(value: Any) -> float:
    y = _parsed(cells.outcome, "correct", value, cells.NOT_AN_OUTCOME)
    if y < 0 or y > 1:
        raise DataError(f"correct={value!r} {cells.NOT_AN_OUTCOME}")
    return y


class Keywords:
    """Reads the keywords of `Tracker.predict` and `Tracker.update` for one fit."""

    def __init__(self, scorer: Scorer) -> None:
        self._dated, self._reading, self._context = scorer.dated, scorer.reading, scorer.context
        self._scorer, self._inputs, self._watched = scorer, scorer.inputs, scorer.watched
        # New labels keep coming, so each column warns once.
        self.unwarned = {each.column for each in scorer.own_inputs.values()}
        self._ignored = "skill" if scorer.context.has_no_skills else None
        self._slots = {kind: COLUMN_OF_SLOT.get(kind, kind) for kind in ("skill", *scorer.step.slots)}
        # The model's own columns. The item and skill are read besides, for what was seen and for proficiency.
        self._own = {*self.unwarned, *(self._slots[kind] for kind in scorer.step.slots)}
        self._columns = tuple(dict.fromkeys([*(each.column for each in self._inputs.values()), "item"]))

    def spelling(self, keywords: tuple[str, ...]) -> dict[str, str]:
        """The keyword that gives each column, where one does. Others are ignored, unless they look like a slip."""
        claims = self._claims(keywords)
        for role, names in claims.items():
            if len(names) > 1 and role in self._own and role != self._ignored:
                raise DataError(
                    f"{listed(map(repr, names))} could each be the {role}; rename one to {role!r}"
                )
        roles = {role: names[0] for role, names in claims.items() if len(names) == 1}
        spelled = {plain(name): name for name in keywords}
        found = {column: roles.get(column) or spelled.get(plain(column)) for column in self._columns}
        known = [*found.values(), *roles.values()]
        unused = [n for n in keywords if n not in known and plain(n) not in self._reading.get("headers", ())]
        for column in (column for column, name in found.items() if name is None and column in self._own):
            # A longer name, such as `true_difficulty`, is another column and no slip.
            alike = [name for name in unused if abs(len(name) - len(column)) <= MOST_SLIPPED]
            if near := get_close_matches(column, alike, 1, cutoff=0.75):
                raise DataError(f"the model reads {column}=, not {near[0]}=")
        return {column: str(name) for column, name in found.items() if name and column != self._ignored}

    def _claims(self, keywords: tuple[str, ...]) -> dict[str, list[object]]:
        as_fitted = {
            role: name
            for role, name in self._reading.get("roles", {}).items()
            if role not in keywords and called(keywords, name)
        }
        return candidates(
            dict.fromkeys([*REQUIRED, *keywords]), as_fitted | {role: role for role in REQUIRED}
        )

    def by_role(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords, with each that alone has a claim to a role under that role's name."""
        roles = {names[0]: role for role, names in self._claims(tuple(given)).items() if len(names) == 1}
        return {roles.get(name, name): value for name, value in given.items()}

    def readable(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that the keywords give in a form that this fit can read."""
        spelled, found = {plain(name): value for name, value in self.by_role(given).items()}, {}
        for column in (
            column for column in self._columns if plain(column) in spelled and column != self._ignored
        ):
            with suppress(DataError):
                self.read({column: spelled[plain(column)]}, complete=False)
                found[column] = spelled[plain(column)]
        return found

    def _with_implied(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The keywords, with the skill and difficulty that the item implies where they are missing."""
        bank, implied = self._scorer.bank, dict[str, Any]()
        if (item := label_of("item", given.get("item"))) not in self._implied:
            return given
        skill, difficulty = self._implied[item]
        # A blank that the fit knows as a skill is not missing.
        is_blank = not label_of("skill", given.get("skill")) and "" not in bank.skills
        if not self._ignored and (is_blank or "skill" not in given):
            if isinstance(skill, str):
                implied["skill"] = skill
            elif self._scorer.needs("skill"):
                raise bank.ambiguous(item)
        if not math.isnan(difficulty) and math.isnan(read_number("difficulty", given.get("difficulty"))):
            implied["difficulty"] = difficulty
        return {**given, **implied}

    @cached_property
    def _implied(self) -> dict[str, tuple[Any, float]]:
        table = self._scorer.bank.table.assign(difficulty=self._scorer.implied_difficulties)
        return dict(
            zip(
                table.index.tolist(),
                zip(table["skill"].tolist(), table["difficulty"].tolist(), strict=True),
                strict=True,
            )
        )

    def number(self, column: str, value: Any) -> Any:
        """A keyword's value, as a number if the model reads it as one."""
        is_number = any(each[:2] == (column, "number") for each in self._inputs.values())
        return read_number(column, value) if is_number else value

    def read(self, given: Mapping[str, Any], *, complete: bool = True) -> Answer:
        """The answer with these columns. Unless it must be `complete`, whatever is missing is blank."""
        if complete and "item" in self._watched and not given.keys() & {"item", "difficulty", "skill"}:
            raise DataError("item= is missing: the model was fitted by item")
        given = self._with_implied(given)
        inputs: list[float] = []
        width = LEAST_WIDTH
        for name, (column, kind, needed) in self._inputs.items():
            if needed and complete and column not in given:
                raise DataError(f"{column}= is missing: {needed}")
            value = given.get(column)
            if kind == "number":
                inputs.append(read_number(column, value))
                if needed and complete and math.isnan(inputs[-1]):
                    raise DataError(f"{column}= is blank: {needed}")
                if column in self._dated and not math.isnan(inputs[-1]):
                    check_alike(
                        column, {"the fit's log": self._dated[column], "this answer": cells.is_date(value)}
                    )
                if column == "time" and column in self._dated and inputs[-1] > 0:
                    own = {"least": inputs[-1], "most": inputs[-1]}
                    check_one_unit({"the fit's log": self._reading.get("time"), "this answer": own})
            else:
                label = label_of(column, value)
                if column == "item" and needed and complete and not label:
                    raise DataError(f"item= is blank: {needed}")
                inputs += (codes := self._context.coded(name, kind, label))
                if (
                    name in self._watched
                    and column in self.unwarned
                    and len(self._context.labels[name]) in codes
                ):
                    self._warn_of_new(name, label, codes, given)
                if kind == "components":
                    width = width_for(len(codes))
                    inputs += [-1] * (width - len(codes))
        item = label_of("item", given.get("item"))
        labels = {"learner": [""], "seen": [item] if item else []}
        for slot, column in self._slots.items():
            label = label_of(column, given.get(column))
            labels[slot] = skill_components(label) if slot == "component" else [label]
        return Answer(inputs, labels, width, given)

    def _warn_of_new(self, name: str, label: str, codes: list[int], given: Mapping[str, Any]) -> None:
        (column, kind, _), known = self._inputs[name], self._context.labels[name]
        parts = [label] if kind == "label" else skill_components(label)
        new = [part for part, code in zip(parts, codes, strict=True) if part and code == len(known)]
        new = [part for part in new if not self._scorer.bank.lists(column, [part])[0]]
        if new and (column != "item" or math.isnan(read_number("difficulty", given.get("difficulty")))):
            self.warn_once(column, f"the {column}{'s' * (len(new) > 1)} {new_to_the_fit(new, known)}")

    def warn_once(self, column: str, message: str) -> None:
        if column in self.unwarned:
            warn_of_data(f"{message}. This tracker will not warn of further ones")
            self.unwarned.discard(column)


def label_of(column: str, value: Any) -> str:
    if not isinstance(value, str) and is_list_like(value):
        raise DataError(
            f"{column}= takes one label, not {value!r}" + "; join skills with ~~" * (column == "skill")
        )
    return skill_text(value) if column == "skill" else label_text(value)


def read_number(column: str, value: Any) -> float:
    if value is None:
        return math.nan
    if column in KEYS:
        return _parsed(
            cells.time, column, value, "is neither a finite number nor a date such as 2026-03-31 14:05"
        )
    if isinstance(value, str) and column != "difficulty":
        value = cells.BOOLEANS.get(value.strip().lower(), value)
    number = _parsed(cells.number, column, value, "is not a finite number")
    if column == "difficulty" and abs(number) > LARGEST_USUAL_LOGIT:
        raise DataError(
            f"difficulty={value!r} is too large for logits; for rating points, pass (points - 1500) / 173.72"
        )
    return number


def _parsed(parse: Callable[[Any], float], column: str, value: Any, cause: str) -> float:
    try:
        number = parse(value)
    except (ValueError, TypeError, OverflowError):
        number = math.inf
    if math.isinf(number):
        raise DataError(f"{column}={value!r} {cause}")
    return number
