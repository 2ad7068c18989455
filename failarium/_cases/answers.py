"""A case's recorded answers: taking them away so that a model is asked anew."""

from collections.abc import Container, Sequence

import attrs

from failarium._model.case import Case
from failarium._traffic.interpret import interpreter
from failarium.sdk._adapter import Adapter


def keeping_answers(case: Case, kept: Container[int | None], adapters: Sequence[Adapter]) -> Case:
    """`case` with only the model's answers at these positions, and with all that tools said."""
    key = interpreter(case.tape, adapters).key
    left = (e for at, e in enumerate(case.tape) if at in kept or key(e.request).kind != "model")
    return attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=left))
