"""What the library knows of its formats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from . import _structs as c
from ._names import RULES, look_up
from ._native import core
from .errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Format:
    """The description of a block format."""

    name: str
    block_size: int
    """The consecutive values of a row that make a block."""
    element_bits: int
    bits_per_value: float
    """The storage that a value takes, with its share of the block's scale."""
    has_tensor_scale: bool
    has_row_scales: bool
    block_rows: int
    """The height of a block, which is 1 unless the format has 2-D blocks."""
    scale_bytes: int
    rules: tuple[str, ...]
    """The scale rules that `quantize()` takes for it."""
    number: int = field(repr=False)

    @property
    def best_rule(self) -> str:
        """The rule of least error."""
        return "search" if "search" in self.rules else "standard"

    def rule_number(self, rule: str) -> int:
        number = look_up(RULES, rule, "scale rule")
        if not core.fp4_scale_rule_fits(number, self.number):
            raise ArgumentError(f"{self.name} has no rule {rule}; it has {', '.join(self.rules)}")
        return number


def _describe_all() -> Iterator[Format]:
    number = 0
    while number := core.fp4_format_next(number):
        info = core.fp4_format_describe(number).contents
        facts = {name: getattr(info, name) for name, _ in c.format_info._fields_[1:]}
        rules = tuple(name for name in RULES if core.fp4_scale_rule_fits(RULES[name], number))
        yield Format(info.name.decode(), **facts, rules=rules, number=number)


FORMATS: Mapping[str, Format] = MappingProxyType({f.name: f for f in _describe_all()})
BY_NUMBER = {f.number: f for f in FORMATS.values()}


def find_format(name: str) -> Format:
    return look_up(FORMATS, name, "format")
