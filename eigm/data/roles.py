"""Which column plays which role."""

import re
import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
from unicodedata import normalize

from eigm.errors import DataError, listed

# A role's own name wins over its usual names, which rank equally and win over its last resorts.
# Last come the names in research data sets.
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
LAST_RESORTS = {"learner": ("email", "email_address", "learner_name", "student_name", "pupil", "examinee")}
RESEARCH_NAMES = {"learner": ("subject_id", "uid"), "item": ("content_id", "exercise_id")}
# Failing a role's usual names, the first of these that holds a time or a number in every row. An answer's start
# comes before its end, which a tutor does not yet know when it predicts; `created_at` may be another thing's.
OTHER_KEYS = {
    "time": (
        "start_time", "started_at", "time_started", "start_timestamp", "answered_at", "date_answered",
        "time_answered", "answer_date", "answer_timestamp", "responded_at", "attempted_at", "submitted_at",
        "submit_time", "submission_time", "time_submitted", "submitted", "time_done", "end_time", "ended_at",
        "completed_at", "completion_time", "finished_at", "played_at", "event_time", "event_timestamp",
        "server_time", "log_time", "logged_at", "recorded_at", "unix_time", "timestamp_ms", "timestamp_utc", "ts",
        "created_at", "time_created", "date_created", "created_on", "created", "inserted_at",
    ),
    "order": (
        "log_id", "problem_log_id", "event_id", "interaction_id", "seq", "seq_no", "sequence_number",
        "trial_number", "trial_num", "trial_index",
    ),
}  # fmt: skip
ROLES = tuple(USUAL_NAMES)
LABEL_ROLES = ("learner", "item", "skill")
KEYS = ("order", "time")
REQUIRED = ("learner", "correct")
LONGEST_LISTED = 400


def option(name: str, value: object = None) -> str:
    """How a message names a keyword of `eigm.read` and its flag."""
    return (
        f"{name}= (--{name})" if value is None else f'{name}="{value}" (--{name} {shlex.quote(str(value))})'
    )


# What a message says before and after the name of a column that is not there.
LACKING = {
    "learner": (
        "",
        f", or give {option('learner', '')} if one learner gave all answers, or {option('players')} for games",
    ),
    "correct": ("there are no outcomes: ", f", or name a matrix's items with {option('wide')}"),
}


@lru_cache(maxsize=1 << 16, typed=True)
def plain(name: object) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", str(name)).casefold()) or str(name)


_ROLE_AND_RANK = {
    plain(name): (role, rank)
    for role in ROLES
    for rank, names in enumerate(
        [(role,), USUAL_NAMES[role], LAST_RESORTS.get(role, ()), RESEARCH_NAMES.get(role, ())]
    )
    for name in names
}


def _shown(columns: Iterable[object]) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in listed(columns, 20)[:LONGEST_LISTED])
    return text or "no columns"


def called(columns: Iterable[object], name: object) -> list[object]:
    """The columns that go by `name`: exactly, or else whatever their letter case."""
    columns = list(columns)
    return [c for c in columns if c == name] or [c for c in columns if plain(c) == plain(name)]


def find_column(columns: Iterable[object], name: object, purpose: str) -> object:
    """The column that the user calls `name`, whatever its letter case."""
    columns = list(columns)
    found = called(columns, name)
    if not found:
        raise DataError(f"there is no column {name!r} for {purpose}; the columns are {_shown(columns)}")
    if len(found) > 1:
        raise DataError(f"{len(found)} columns are called {name!r}; rename all but the one for {purpose}")
    return found[0]


def candidates(columns: Iterable[object], named: Mapping[str, str | None]) -> dict[str, list[object]]:
    """For each role that has any, the columns with the best claim to it. The name "" allows none."""
    columns = list(columns)
    found = {role: called(columns, name) for role, name in named.items() if name not in (None, "")}
    taken = [column for some in found.values() for column in some]
    ranked: dict[str, dict[int, list[object]]] = {}
    for column in columns:
        role, rank = _ROLE_AND_RANK.get(plain(column), ("", 0))
        if role and named.get(role) is None and column not in taken:
            ranked.setdefault(role, {}).setdefault(rank, []).append(column)
    found |= {role: by_rank[min(by_rank)] for role, by_rank in ranked.items()}
    return {role: some for role, some in found.items() if some}


def assign_roles(
    columns: Iterable[object], named: Mapping[str, str | None], required: Iterable[str] = REQUIRED
) -> dict[str, object]:
    """Each role's column: the one named, else the one with the role's own name, else a usual one."""
    columns = list(columns)
    found = candidates(columns, named)
    for role in ROLES:
        some = found.get(role, [])
        if named.get(role) not in (None, ""):
            find_column(columns, named[role], f"the {role}")
        elif len(some) > 1:
            find_column(columns, some[0], f"the {role}")
            raise DataError(
                f"columns {listed(map(repr, some))} could each be the {role}; choose one with {option(role)}"
            )
        elif not some and role in required:
            raise DataError(
                f"{LACKING[role][0]}no column for {role!r} among {_shown(columns)}; "
                f"name it with {option(role)}{LACKING[role][1]}"
            )
    return {role: found[role][0] for role in ROLES if role in found}
