"""ASSISTments' skill-builder export, in which `order_id` names an answer and some skills have an id but no name."""

from dataclasses import replace

import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import SKILL_JOINER, Labels
from eigm.data.read.options import Options
from eigm.data.read.table import Table, first_filled, labels
from eigm.data.roles import called, plain

COLLAPSED = r"\d+(?:_\d+)+"  # the ids of an answer's skills, where the export gives it one row and one name


def as_assistments(table: Table, options: Options) -> Table | None:
    names = set(map(plain, table.frame.columns))
    if not ({"orderid", "userid", "problemid", "correct"} <= names and names & {"skillid", "skillname"}):
        return None
    chosen = options.named.get("skill")
    skills = table.present("skill_name", "skill_id")
    if chosen is not None or called(table.frame, "skill"):
        skills = [column for column in skills if chosen and called([column.name], chosen)]
    if skills:
        skill, ids = first_filled(skills), table.present("skill_id")
        if ids and Labels.of(ids[0]).names.str.fullmatch(COLLAPSED).any():
            table = table.adding("skill", _every_skill(skill, labels(ids[0])).array, skills[0].name)
        elif len(skills) > 1:
            table = table.adding("skill", skill.array, skills[0].name)
    if "assistmentid" in names and "order" not in options.named:
        return replace(table, repeats="do").noting("an ASSISTments export")
    return table


def _every_skill(skill: pd.Series, ids: pd.Series) -> pd.Series:
    """Each of a collapsed row's skills under the name that it has where it stands alone, or else its id."""
    collapsed = ids.str.fullmatch(COLLAPSED).to_numpy()
    names = dict(zip(ids[~collapsed], cells.as_text(skill[~collapsed]), strict=True))
    joined = {
        own: SKILL_JOINER.join(names.get(id, id) for id in own.split("_")) for own in ids[collapsed].unique()
    }
    return skill.mask(collapsed, ids.map(joined).to_numpy())
