"""Turns the names that users give into the numbers of C's enumerations."""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

from ._native import core, io
from .errors import ArgumentError

T = TypeVar("T")


def _enumeration(name_of: Callable[[int], bytes | None], first: int) -> dict[str, int]:
    names = itertools.takewhile(bool, map(name_of, itertools.count(first)))
    return {name.decode(): number for number, name in enumerate(names, first) if name}


RULES = _enumeration(core.fp4_scale_rule_name, 0)
ROLES = _enumeration(io.fp4_role_name, 0)
LAYOUTS = _enumeration(io.fp4_layout_name, 1)
READERS = _enumeration(io.fp4_reader_name, 1)


def look_up(table: Mapping[str, T], name: str, what: str) -> T:
    """Finds a name, whatever its case, and whether it has hyphens or underscores."""
    if isinstance(name, str):
        if name in table:
            return table[name]
        for known, value in table.items():
            if known.replace("-", "_") == name.lower().replace("-", "_"):
                return value
    raise ArgumentError(f"unknown {what} {name!r}; there are {', '.join(table)}")


def name_of(table: Mapping[str, int], number: int) -> str | None:
    return next((name for name, value in table.items() if value == number), None)
