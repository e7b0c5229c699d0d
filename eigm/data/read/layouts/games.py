"""Results of games. Each game is two answers, one for each player, whose item is the opponent."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.read import outcomes
from eigm.data.read.bank import logits
from eigm.data.read.options import Options
from eigm.data.read.table import Table, labels
from eigm.data.roles import assign_roles, called, candidates, find_column, option, plain
from eigm.errors import DataError, counted

SIDES = (("white", "black"), ("winner", "loser"), ("player1", "player2"), ("playera", "playerb"))
SUFFIXES = ("", "id", "name", "player", "username")
RATINGS = ("elo", "rating")
SCORE = re.compile(r"(\d+(?:\.\d+)?) ?[-:\u2013\u2014] ?(\d+(?:\.\d+)?)")
HALF = "1/2|1\N{FRACTION SLASH}2"
UNFINISHED = "*"


def players_in(headers: Sequence[object], options: Options) -> list[object] | None:
    """The two players' columns: those named, or those under usual names in a table that has no learner."""
    if options.players:
        found = [column for name in options.players for column in called(headers, name)]
        return found if len(found) == 2 else None
    by_name = {plain(name): name for name in headers}
    pairs = ([side + suffix for side in sides] for sides in SIDES for suffix in SUFFIXES)
    pair = next((own for own in pairs if own[0] in by_name and own[1] in by_name), None)
    if pair is None or "learner" in options.named or "learner" in candidates(headers, {}):
        return None
    is_decided = pair[0].startswith("winner") or by_name.keys() & {"winner", "result", "outcome", "score"}
    return (
        [by_name[name] for name in pair]
        if is_decided or "correct" in options.named or not options.needs_outcomes
        else None
    )


def as_games(table: Table, options: Options) -> Table | None:
    headers = table.frame.columns.tolist()
    for name in options.players or ():
        find_column(headers, name, "a player")
    if (players := players_in(headers, options)) is None:
        if options.said("ratings"):
            raise DataError(f"ratings are those of two players; name their columns with {option('players')}")
        return None
    names = [labels(table.frame[find_column(headers, name, "a player")]) for name in players]
    for column in names:
        if (column == "").any():
            cells.reject(column, (column == "").to_numpy(), "names no player; fill it in, or delete the row")
    if (alone := names[0].to_numpy() == names[1].to_numpy()).any():
        cells.reject(names[1], alone, "is both players of a game; give each player a name of their own")
    result, origin = _results(table, names, options)
    ratings = _ratings(headers, players, options)
    scale = replace(options, scale=options.scale or "elo")
    strengths = [logits(_rated(table.present(name)[0], options), scale) for name in ratings]
    unplayed = np.isnan(result) & (origin is not None)
    games = replace(table, frame=table.frame.drop(columns=[*players, *ratings, *called(headers, origin)]))
    both = games.repeating(np.repeat(np.arange(len(result)), 2))

    def in_turn(first: Any, second: Any) -> np.ndarray:
        return np.column_stack([first, second]).ravel()

    sides = " and ".join(map(str, players))
    both = both.adding("learner", pd.array(in_turn(*names), "str"), sides)
    both = both.adding("item", pd.array(in_turn(*names[::-1]), "str"), "the opponent")
    both = both.adding("correct", in_turn(result, 1 - result), origin or sides)
    more = {"side": np.tile(list(map(str, players)), len(result))}
    if ratings:
        both = both.adding("difficulty", in_turn(*strengths[::-1]), "the opponent's rating")
        more["reference"] = in_turn(*strengths)
    if plain(players[0]).startswith(("winner", "loser")):
        del more["side"]  # as a feature, it would give the outcome away
    frame = both.frame.assign(**{name: own for name, own in more.items() if name not in both.frame})
    both = replace(both, frame=frame, is_scored=True).noting(counted(len(result), "game"))
    return both.noting(f"{counted(int(unplayed.sum()), 'game')} without a result") if unplayed.any() else both


def _results(table: Table, names: list[pd.Series], options: Options) -> tuple[np.ndarray, object]:
    """The first player's outcome in each game, and the column that it came from."""
    headers, first = table.frame.columns.tolist(), plain(names[0].name)
    others = [name for name in headers if name not in (names[0].name, names[1].name)]
    if first.startswith(("winner", "loser")) and not options.named.get("correct"):
        drawn = np.zeros(len(table.frame), bool)
        for column in table.present("draw", "is_draw", "tie"):
            drawn |= cells.outcomes_or_infinity(column) == 1
        for column in table.present("result", "outcome"):
            drawn |= _of_texts(cells.tidy(column)) == 0.5
        return np.where(drawn, 0.5, first.startswith("winner")), None
    named = {"correct": options.named.get("correct")}
    # A score may be given from the winner's side.
    if not named["correct"] and called(others, "winner") and not called(others, "result"):
        named["correct"] = "winner"
    found = assign_roles(others, named, ["correct"] * options.needs_outcomes).get("correct")
    if found is None:
        return np.full(len(table.frame), np.nan), None
    column = table.frame[found]
    text = cells.tidy(column)
    if options.right is not None:
        return outcomes.shares(Grid.of(column.to_frame()), options, name=found)[:, 0], found
    result = np.where(outcomes.is_missing(text, options), np.nan, _of_texts(text))
    if plain(found) == "winner":  # a side or a player; a number there is no share
        result = np.where(np.isnan(result) | text.isin(cells.DRAWN), result, np.inf)
    for outcome, player in zip((1.0, 0.0), names, strict=True):
        side = re.sub(f"(?:{'|'.join(SUFFIXES)})$", "", plain(player.name))
        won = text.isin((side, plain(player.name))).to_numpy() | (
            text.to_numpy() == cells.tidy(player).to_numpy()
        )
        result = np.where(np.isinf(result) & won, outcome, result)
    if np.isinf(result).any():
        cause = (
            "is not a result such as 1-0, 1/2-1/2, W, L, D or the winner's name; write it so, or say which of two "
            f"codes is the first player's win with {option('right')}, or if it was not played give {option('missing')}"
        )
        cells.reject(column, np.isinf(result), cause)
    return result, found


def _of_texts(text: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(text.str.replace(HALF, "0.5", regex=True).str.replace(",", "."))
    values = cells.outcomes_or_infinity(pd.Series(distinct).replace(UNFINISHED, ""))
    for at, result in enumerate(distinct):
        if score := SCORE.fullmatch(result):
            values[at] = (1 + np.sign(float(score[1]) - float(score[2]))) / 2
    return values[codes]


def _ratings(headers: list[object], players: list[object], options: Options) -> list[object]:
    if options.ratings:
        return [find_column(headers, name, "a rating") for name in options.ratings]
    sides = [re.sub(f"(?:{'|'.join(SUFFIXES)})$", "", plain(name)) for name in players]
    for word in RATINGS if options.named.get("difficulty") != "" else ():
        found = [name for side in sides for name in headers if plain(name) in (side + word, word + side)]
        if len(found) == 2:
            return found
    return []


def _rated(column: pd.Series, options: Options) -> pd.Series:
    """Chess files mark an unrated player with a question mark, or with 0."""
    rated = column if column.dtype.kind in "iuf" else cells.as_text(column).replace("?", "")
    return rated if options.scale == "logit" else rated.mask(cells.numbers_or_infinity(rated) == 0)
