"""Predicates judge outcomes. Importing this package registers every kind that a case can store."""

from failarium._model.predicates import calls, consequences, process, tests
from failarium._model.predicates.base import KINDS, Predicate, PredicateLike

__all__ = ["KINDS", "Predicate", "PredicateLike", "calls", "consequences", "process", "tests"]
