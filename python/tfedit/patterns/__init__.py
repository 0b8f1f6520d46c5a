"""Patterns for `Body.match`, `Body.rewrite` and `Body.why_not`."""

from tfedit.patterns.matching import Match
from tfedit.patterns.terms import Const, OneOf, Op, Pattern

__all__ = ["Const", "Match", "OneOf", "Op", "Pattern"]
