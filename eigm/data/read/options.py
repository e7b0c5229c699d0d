"""The keywords of `eigm.read`, and how those that a fit remembers apply to a later table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from pandas.api.types import is_list_like

from eigm.data.labels import label_text
from eigm.data.roles import ROLES, called, candidates, plain

CHOICES = {
    "scale": ("logit", "elo"),
    "attempts": ("first", "all"),
    "dayfirst": (True, False),
    "decimal": (".", ","),
}
OF_OUTCOMES = ("right", "points", "key", "missing")
OF_COLUMNS = ("count", "players", "ratings")
REMEMBERED = ("scale", "attempts", "wide", *OF_OUTCOMES, *OF_COLUMNS, "sheet")


@dataclass(frozen=True)
class Options:
    """What the user said. None is what they left open."""

    named: Mapping[str, str] = field(default_factory=dict)  # role -> column, or "" for none
    scale: str | None = None
    attempts: str | None = None
    wide: Sequence[str] | None = None
    right: str | None = None
    points: float | str | Mapping[str, float] | None = None
    missing: Sequence[str] | None = None
    key: str | Sequence[str] | Mapping[str, str] | None = None
    count: str | None = None
    players: Sequence[str] | None = None
    ratings: Sequence[str] | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    difficulties: Any = field(default=None, compare=False)

    # What the caller knows, as opposed to the user.
    fitted: Mapping[str, Any] | None = None  # the `reading` of the fit that will score this log
    recalled: frozenset[str] = frozenset()  # the options that came from there, which yield to the table
    needs_outcomes: bool = True
    group: str | None = None  # a column within whose labels each learner starts afresh
    is_converted: bool = False  # the table is eigm's own, with shares and logits
    as_given: bool = False  # each row is one answer, and nothing about them is in doubt

    @classmethod
    def of(cls, **keywords: Any) -> Options:
        """Check the keywords of `eigm.read`, and give each as JSON values."""
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, allowed in CHOICES.items():
            if given.get(name, allowed[0]) not in allowed:
                raise ValueError(f"{name} is {' or '.join(map(repr, allowed))}, not {given[name]!r}")
        for name in given.keys() & _CONVERSIONS:
            given[name] = _CONVERSIONS[name](given[name])
        for name in given.keys() & {"players", "ratings"}:
            if len(set(given[name])) != 2:
                raise ValueError(f"{name} names two columns, one for each side, not {keywords[name]!r}")
        if len(clash := [name for name in ("right", "key", "points") if name in given]) > 1:
            raise ValueError(f"{' and '.join(clash)} each say how to score an answer; give one of them")
        named = {role: given.pop(role) for role in ROLES if role in given}
        return cls(
            named,
            **{name: value for name, value in given.items() if not (isinstance(value, list) and not value)},
        )

    def in_doubt(self, name: str) -> Any:
        """The `dayfirst` or `decimal` of the fit's log, for a table that does not show its own."""
        return (self.fitted or {}).get(name)

    def said(self, name: str) -> bool:
        """Whether the user gave an option for this very log."""
        return getattr(self, name) is not None and name not in self.recalled

    def to_remember(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in REMEMBERED if getattr(self, name) is not None}
        return own | {role: str(name) for role, name in self.named.items()}

    def for_headers(self, headers: Iterable[object]) -> Options:
        """With what the fit remembers filled in, wherever it is left open and bears on a table with these headers."""
        if not self.fitted or "options" not in self.fitted:
            return self
        headers, before = list(headers), self.fitted["options"]
        new = [name for name in headers if plain(name) not in self.fitted["headers"]]
        named = _recalled_roles(self.fitted, headers, new)
        named = {role: name for role, name in named.items() if not name or name not in self.named.values()}
        recalled = {
            name: before[name] for name in REMEMBERED if name in before and getattr(self, name) is None
        }
        # Under the role's own name, outcomes have been scored since: it is eigm's output, or a tutor's own rows.
        if self.is_converted or ("correct" not in {*self.named, *named} and called(new, "correct")):
            recalled = {name: recalled[name] for name in recalled.keys() & {"scale", "attempts"}}
        if self.right or self.points or self.key:
            recalled = {name: recalled[name] for name in recalled.keys() - {"right", "points", "key"}}
        for name in recalled.keys() & OF_COLUMNS:
            if not all(called(headers, column) for column in _texts(recalled[name])):
                del recalled[name]
        return replace(self, named=named | dict(self.named), recalled=frozenset(recalled), **recalled)


def _recalled_roles(fitted: Mapping[str, Any], headers: list[object], new: list[object]) -> dict[str, str]:
    """The fit's columns that a table also has. `new` are those of its headers that the fit's log lacked."""
    usual, unseen, named = candidates(headers, {}), candidates(new, {}), dict[str, str]()
    for role in ROLES:
        said, found = fitted["options"].get(role), fitted["roles"].get(role)
        if said == "":
            named |= {} if role in unseen else {role: ""}
        elif said and (
            called(headers, said)
            or any(plain(said) in plain(name) for name in headers if _is_skill_model(role, name))
        ):
            named[role] = said
        elif found and role in usual and (own := called(headers, found)) and own != usual[role]:
            named[role] = found
    return named


def _is_skill_model(role: str, header: object) -> bool:
    return role == "skill" and plain(header).startswith("kc")


def _texts(value: Any) -> list[str]:
    return [label_text(each) for each in (value if is_list_like(value) else [value])]


def _maximum(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(
            f"points is a number above 0, a mapping from items to such, or a column, not {value!r}"
        )
    return float(value)


def _points(value: Any) -> float | str | dict[str, float]:
    if hasattr(value, "items"):
        return {label_text(item): 0.0 if most == 0 else _maximum(most) for item, most in value.items()}
    return value if isinstance(value, str) else _maximum(value)


def _key(value: Any) -> str | list[str] | dict[str, str]:
    if hasattr(value, "items"):
        return {label_text(item): label_text(choice) for item, choice in value.items()}
    return value if isinstance(value, str) else _texts(value)


_CONVERSIONS: dict[str, Any] = {"points": _points, "key": _key, "right": label_text, "count": str}
_CONVERSIONS |= dict.fromkeys(("wide", "missing", "players", "ratings"), _texts)
