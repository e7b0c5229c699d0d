"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from eigm.errors import DataError, listed

# A role's own name wins over the rest, which rank equally.
USUAL_NAMES = {
    "learner": (
        "learner_id", "student", "student_id", "anon_student_id", "user", "user_id", "username",
        "person", "person_id", "player", "player_id", "respondent", "participant", "participant_id",
    ),
    "correct": ("is_correct", "correctness", "answered_correctly", "outcome", "result", "score", "success"),
    "item": ("item_id", "problem", "problem_id", "problem_name", "question", "question_id", "exercise"),
    "skill": ("skill_name", "skill_id", "skills", "kc", "kc_id", "knowledge_component", "concept", "topic"),
    "difficulty": ("item_difficulty",),
    "order": ("order_id", "iteration", "trial"),
    "time": ("timestamp", "date", "datetime"),
}  # fmt: skip
ROLES = tuple(USUAL_NAMES)
REQUIRED = ("learner", "correct")


@lru_cache(maxsize=4096)
def plain(name: object) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold()) or str(name)


_USUAL = {role: {plain(name) for name in names} for role, names in USUAL_NAMES.items()}


def find_column(columns: Iterable[object], name: str, purpose: str) -> object:
    """The column that the user calls `name`, whatever its letter case."""
    columns = list(columns)
    found = [c for c in columns if c == name] or [c for c in columns if plain(c) == plain(name)]
    if not found:
        raise DataError(f"there is no column {name!r} for {purpose}; the columns are {listed(columns, 20)}")
    if len(found) > 1:
        raise DataError(f"{len(found)} columns are called {name!r}; rename all but the one for {purpose}")
    return found[0]


def assign_roles(columns: Iterable[object], named: Mapping[str, str | None]) -> dict[str, object]:
    """Each role's column: the one named, else the one with the role's own name, else a usual one."""
    columns = list(columns)
    roles = {role: find_column(columns, name, f"the {role}") for role, name in named.items() if name}
    free = [(column, plain(column)) for column in columns if column not in roles.values()]
    for role in ROLES:
        if role in roles:
            continue
        found = [c for c, name in free if name == role] or [c for c, name in free if name in _USUAL[role]]
        if len(found) > 1:
            raise DataError(
                f"columns {listed(map(repr, found))} could each be the {role}; "
                f"choose one with {role}= (--{role})"
            )
        if found:
            roles[role] = found[0]
        elif role in REQUIRED:
            raise DataError(
                f"no column for {role!r} among {listed(columns, 20)}; name it with {role}= (--{role})"
            )
    return {role: roles[role] for role in ROLES if role in roles}
