"""A predicate as a sentence, for a reader who has never seen the library."""

from failarium._model.predicates.base import All, AnyOf, Not, Predicate
from failarium._model.predicates.calls import CallRepeated, ToolCalled, ToolFailed
from failarium._model.predicates.consequences import Assertion, FaultFired
from failarium._model.predicates.process import (
    Contains,
    ExitCode,
    Matches,
    NonzeroExit,
    SameFailure,
    TimedOut,
)
from failarium._model.predicates.tests import FailedTest
from failarium._util.wording import times


def in_words(predicate: Predicate) -> str:
    match predicate:
        case All(parts):
            return ", and ".join(map(_operand, parts))
        case AnyOf(parts):
            return ", or ".join(map(_operand, parts))
        case Not(part):
            return f"it is not so that {_operand(part)}"
        case Assertion():
            return f"the rule is broken that {rule_in_words(predicate)}"
        case FaultFired(id):
            return f"the fault {id} fires"
    return _of_the_process(predicate) or _of_calls(predicate) or repr(predicate)


def rule_in_words(rule: Assertion) -> str:
    effect = f"{rule.effect} happens"
    each = " for each identity" * rule.per_identity
    request = f"call of {rule.tool}" if rule.tool else "request"
    return {
        "exactly_once_effect": f"{effect} exactly once{each}",
        "at_most_once_effect": f"{effect} at most once{each}",
        "forbidden_effect": f"{rule.effect} never happens",
        "max_commits": f"{effect} at most {times(rule.max or 0)}{each}",
        "max_calls": f"{rule.tool or 'a tool'} is called at most {times(rule.max or 0)}",
        "require_verification_before_retry": (
            f"{rule.verification_tool} is asked before {rule.effect} is tried again"
        ),
        "no_unexpected_calls": f"each {request} is a recorded one",
        "deadline": f"the run takes at most {rule.duration or 0:g} s",
    }[rule.type]


def _operand(predicate: Predicate) -> str:
    words = in_words(predicate)
    return f"({words})" if isinstance(predicate, All | AnyOf) else words


def _of_the_process(predicate: Predicate) -> str | None:
    match predicate:
        case NonzeroExit():
            return "the program exits with any code but 0"
        case ExitCode(code):
            return f"the program exits with the code {code}"
        case TimedOut():
            return "the program runs out of time"
        case Contains(stream, text):
            return f"{stream} contains “{text}”"
        case Matches(stream, pattern):
            return f"{stream} matches the pattern “{pattern}”"
        case SameFailure(signature):
            return f"the program ends with {signature or 'this same error'}"
        case FailedTest(name, message):
            return f"the test {name} fails" + (f" with “{message}”" if message else "")
    return None


def _of_calls(predicate: Predicate) -> str | None:
    match predicate:
        case ToolCalled(tool, arguments, least):
            given = f" with {arguments}" * (arguments != "{}")
            return f"{tool or 'a tool'} is called{given}" + f" at least {times(least)}" * (
                least > 1
            )
        case CallRepeated(tool, least):
            return f"{tool or 'a tool'} is called {times(least)} with the same arguments"
        case ToolFailed(tool, containing):
            return f"{tool or 'a tool'} returns an error" + f" with “{containing}”" * bool(
                containing
            )
    return None
