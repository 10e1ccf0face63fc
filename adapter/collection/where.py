"""Read a user's `where` into a condition. What is not understood is an error: dropping it would show other rows."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from adapter.collection.conditions import AllOf, AnyOf, Condition, Match, Not
from adapter.collection.database import in_pieces
from adapter.collection.listings import BROAD_SHARE
from adapter.collection.values import IN_LIST, NUMBER, TEXT, Scalar, as_json, as_text, filed
from adapter.limits import MAX_CONDITIONS, MAX_KEY, MAX_LISTED, MAX_NESTING

_COMPARISONS = {"$gt": "> ?", "$gte": ">= ?", "$lt": "< ?", "$lte": "<= ?"}
_OPERATORS = "$eq", "$ne", "$in", "$nin", *_COMPARISONS, "$contains"


def parse(where: Any) -> Condition | None:
    """None for a filter with no conditions."""
    return None if where is None or (isinstance(where, Mapping) and not where) else _Parser().filter(where, 0)


class _Parser:
    """Counts what it has read, so that a filter past the limits is refused before the rest is looked at."""

    def __init__(self) -> None:
        self._conditions = self._listed = 0

    def _count(self, conditions: int, listed: int = 0) -> None:
        self._conditions, self._listed = self._conditions + conditions, self._listed + listed
        if self._conditions > MAX_CONDITIONS:
            raise ValueError(f"a filter may have at most {MAX_CONDITIONS:,} conditions; list values with $in")
        if self._listed > MAX_LISTED:
            raise ValueError(f"a filter may list at most {MAX_LISTED:,} values")

    def filter(self, where: Any, depth: int) -> Condition:
        if not isinstance(where, Mapping) or not where:
            raise ValueError(f"a filter must be a dictionary with a condition in it, got {where!r:.80}")
        if depth > MAX_NESTING:
            raise ValueError(f"a filter may be nested at most {MAX_NESTING} deep")
        parts = []
        for name, value in where.items():
            if (key := as_text(name, "a key in a filter", MAX_KEY)).startswith("$"):
                parts.append(self._combination(key, value, depth + 1))
            elif not isinstance(value, Mapping):
                parts.append(self._test(key, "$eq", value))
            elif value:
                parts += [self._test(key, operator, operand) for operator, operand in value.items()]
            else:
                raise ValueError(f"the filter on {key!r} has no operator")
        return _all_of(parts)

    def _combination(self, operator: str, operand: Any, depth: int) -> Condition:
        if operator == "$not":
            return Not(self.filter(operand, depth))
        if operator not in ("$and", "$or"):
            raise ValueError(f"unknown operator {operator!r}: filters combine with $and, $or and $not")
        if not isinstance(operand, list | tuple) or not operand:
            raise ValueError(f"{operator} takes a list of one filter or more, got {operand!r:.80}")
        parts = [self.filter(part, depth) for part in operand]
        return _all_of(parts) if operator == "$and" else AnyOf(parts)

    def _test(self, key: str, operator: Any, operand: Any) -> Condition:
        if operator not in _OPERATORS:
            raise ValueError(f"unknown operator {operator!r} on {key!r}: use {', '.join(_OPERATORS)}")
        self._count(1)
        name = f"{operator} on {key!r}"
        if operator in ("$in", "$nin"):
            among = self._among(key, operand, name)
            return among if operator == "$in" else Not(among)
        kind, value = _scalar(operand, name)
        if operator in _COMPARISONS:
            if kind not in (NUMBER, TEXT):
                raise ValueError(f"{name} takes a number or a string, got {operand!r}")
            return Match(key, kind, (_COMPARISONS[operator],), (value,))
        equal = Match(key, kind + IN_LIST if operator == "$contains" else kind, ("= ?",), (value,))
        return Not(equal) if operator == "$ne" else equal

    def _among(self, key: str, operand: Any, name: str) -> Condition:
        if not isinstance(operand, list | tuple | range | Set | np.ndarray):
            raise ValueError(f"{name} takes a list, got {operand!r:.80}")
        self._count(0, len(operand))
        members = dict.fromkeys(_scalar(member, name) for member in operand)
        if len(members) * BROAD_SHARE <= 1:  # so few values may each be broad
            return AnyOf([Match(key, kind, ("= ?",), (value,)) for kind, value in members])
        by_kind: dict[int, list[Scalar]] = {}
        for kind, value in members:
            by_kind.setdefault(kind, []).append(value)
        return AnyOf(
            [
                Match(key, kind, (f"IN {marks}",), tuple(piece))
                for kind, values in by_kind.items()
                for marks, piece in in_pieces(values)
            ]
        )


def _scalar(operand: Any, name: str) -> tuple[int, Scalar]:
    if (found := filed(as_json(operand, name))) is None:
        raise ValueError(f"{name} takes strings, numbers, booleans or None, got {operand!r:.80}")
    return found


def _all_of(parts: list[Condition]) -> Condition:
    """Two bounds on one key become one range, so that only the rows between them are read."""
    merged: list[Condition] = []
    unpaired: dict[tuple[str, int], Match] = {}
    for part in parts:
        if not isinstance(part, Match) or len(part.tests) > 1 or part.tests[0] not in _COMPARISONS.values():
            merged.append(part)
        elif other := unpaired.pop((part.key, part.kind), None):
            merged.append(part._replace(tests=part.tests + other.tests, values=part.values + other.values))
        else:
            unpaired[part.key, part.kind] = part
    merged += unpaired.values()
    return merged[0] if len(merged) == 1 else AllOf(merged)
