"""A tool's exception as JSON, and back again with its class, message, chain and traceback.

A constructor may want anything, so it is not called. The nearest built-in class fills in `args`,
and the attributes are then set. If that does not give the recorded message, a subclass of the same
name does. If the class is not loaded, as when only the tool's body imports it, one of its name is
made on those of its bases that are. Either way, the program's `except` clauses catch it.
"""

import difflib
import json
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from failarium._tools import classes, tracebacks, values

_MOST_LINKS = 50
"""How many exceptions of one chain or group are stored."""
_DEEPEST_PART = 3
"""How far exceptions are followed through attributes. requests has the socket's error two deep."""
_PART = "$exception"
_INTERRUPTIONS = ("KeyboardInterrupt", "GeneratorExit", "CancelledError", "Cancelled")


def is_interruption(error: BaseException) -> bool:
    """Whether the call was stopped from outside, so that the error is not the tool's."""
    return not isinstance(error, Exception) and type(error).__name__ in _INTERRUPTIONS


def store(error: BaseException, handled: BaseException | None) -> dict[str, Any]:
    """`error` as JSON values. `handled` is what the caller was handling, where the chain ends."""
    return _store(error, {id(handled)})


def _store(error: BaseException, seen: set[int]) -> dict[str, Any]:
    seen.add(id(error))
    stored = _without_chain(error, seen, 0)
    stored["frames"] = tracebacks.store(error.__traceback__)
    link = "cause" if error.__suppress_context__ else "context"
    earlier = error.__cause__ if error.__suppress_context__ else error.__context__
    is_new = id(earlier) not in seen and len(seen) < _MOST_LINKS
    stored[link] = _store(earlier, seen) if earlier is not None and is_new else None
    return stored


def _without_chain(error: BaseException, seen: set[int], depth: int) -> dict[str, Any]:
    def part(value: Any) -> Any:
        """An argument or an attribute. It may be an exception, as SQLAlchemy's `orig` is."""
        is_single = isinstance(value, BaseException) and not isinstance(value, BaseExceptionGroup)
        if is_single and depth < _DEEPEST_PART:
            return {_PART: _without_chain(value, seen, depth + 1)}
        return values.store_if_possible(value)

    cls = type(error)
    is_group = isinstance(error, BaseExceptionGroup)
    stored: dict[str, Any] = {
        "type": classes.name_of(cls),
        "message": _message(error),
        "bases": [classes.name_of(base) for base in cls.__mro__[1:-2]],
        "args": [part(arg) for arg in _args(error)],
        "attributes": {name: part(value) for name, value in vars(error).items()},
    }
    if isinstance(error, OSError):  # A subclass may keep these out of `args`, as aiohttp's do.
        stored["os_error"] = {"errno": part(error.errno), "strerror": part(error.strerror)}
    if is_group:
        members = error.exceptions[: max(_MOST_LINKS - len(seen), 1)]  # type: ignore[attr-defined]
        stored["members"] = [_store(member, seen) for member in members]
    if isinstance(error, NameError | AttributeError | ImportError) and error.name:
        stored |= {"name": str(error.name), "similar": _similar(error)}
    if _is_pydantic(cls):
        stored["complaints"] = json.loads(error.json(include_url=False))  # type: ignore[attr-defined]
        stored["title"] = error.title  # type: ignore[attr-defined]
    return stored


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"  # as Python prints it


def _builtin(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _args(error: BaseException) -> tuple[Any, ...]:
    if isinstance(error, BaseExceptionGroup):
        return (error.message,)
    # An OSError keeps its file names out of `args`.
    return tuple(OSError.__reduce__(error)[1]) if isinstance(error, OSError) else error.args


def _similar(error: NameError | AttributeError | ImportError) -> list[str]:
    """The names from which Python picks its "Did you mean"."""
    names: list[str] = []
    with suppress(Exception):
        if isinstance(error, AttributeError):
            names = dir(error.obj)
        elif isinstance(error, NameError):
            frame = list(tracebacks.entries(error.__traceback__))[-1].tb_frame
            names = [*frame.f_code.co_varnames, *frame.f_globals]
    return difflib.get_close_matches(str(error.name), names, n=5, cutoff=0.5)


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "from_exception_data") and cls.__name__ == "ValidationError"


def restore(stored: dict[str, Any], restorer: values.Restorer) -> BaseException:
    """The exception that was stored, ready to be raised."""
    error = _rebuilt(stored, restorer)
    similar = dict.fromkeys(map(str, stored.get("similar", ())))
    state: dict[str, Any] = {"__traceback__": tracebacks.restore(stored["frames"], similar)}
    if isinstance(error, NameError | AttributeError | ImportError) and "name" in stored:
        state["name"] = stored["name"]
    if isinstance(error, AttributeError):
        state["obj"] = types.SimpleNamespace(**similar)
    link = "cause" if "cause" in stored else "context"
    earlier = restore(stored[link], restorer) if stored.get(link) else None
    state["__context__"] = sys.exception() if earlier is None else earlier
    if link == "cause":
        state["__cause__"] = earlier
    for name, value in state.items():
        object.__setattr__(error, name, value)  # The class may be frozen.
    return error


def _rebuilt(stored: dict[str, Any], restorer: values.Restorer) -> BaseException:
    """An exception with the recorded name and message, as much like the real one as can be."""
    members = [restore(member, restorer) for member in stored.get("members", ())]

    def made(cls: type, restorer: values.Restorer) -> BaseException:
        def part(data: Any) -> Any:
            is_exception = isinstance(data, dict) and _PART in data
            return _rebuilt(data[_PART], restorer) if is_exception else restorer.restore(data)

        args = [part(arg) for arg in stored["args"]]
        error: BaseException = _instance(cls, [*args, members] if members else args, stored)
        for name, value in stored["attributes"].items():
            if not callable(getattr(cls, name, None)):  # None may take the place of a method.
                vars(error)[name] = part(value)
        for name in ("errno", "strerror") if "os_error" in stored else ():
            value = part(stored["os_error"][name])
            if value is not getattr(error, name, None):  # Even a None would show in the message.
                object.__setattr__(error, name, value)
        return error

    for cls in _classes(stored):
        with suppress(Exception):
            # A trial's message may use what the tape lacks, which the program has not asked for.
            if _message(made(cls, values.Restorer(_refuse))) == stored["message"]:
                return made(cls, restorer)
    raise classes.UnstorableError(f"{stored['type']} cannot be made")


def _refuse(what: str) -> NoReturn:
    raise classes.UnstorableError(what)


def _classes(stored: dict[str, Any]) -> Iterator[type]:
    module, _, qualname = stored["type"].partition(":")
    message = str(stored["message"])
    body = {"__module__": module, "__qualname__": qualname, "__str__": lambda _: message}
    real = _loaded(stored["type"])
    if real:
        yield real
    known = [base for base in map(_loaded, stored["bases"]) if base]
    choices: list[list[type]] = [[real] if real else known, *([b] for b in known), [Exception]]
    for bases in filter(None, choices):
        with suppress(Exception):  # The class may be final.
            yield type(qualname.rpartition(".")[2], tuple(bases), dict(body))


def _loaded(name: str) -> type | None:
    cls = classes.loaded(name, BaseException)
    # These would stop Failarium itself, on a file's say.
    return None if cls and issubclass(cls, KeyboardInterrupt | GeneratorExit) else cls


def _instance(cls: Any, args: list[Any], stored: dict[str, Any]) -> Any:
    if _is_pydantic(cls):  # It is written in Rust, and this is its only constructor.
        custom = sys.modules["pydantic_core"].PydanticCustomError
        complaints = [
            {"type": custom(c["type"], c["msg"]), "loc": tuple(c["loc"]), "input": c.get("input")}
            for c in stored["complaints"]
        ]
        return cls.from_exception_data(stored["title"], complaints)
    # The first `__new__` that is written in C allocates the instance, and does nothing else.
    makers = (vars(base).get("__new__") for base in cls.__mro__)
    allocate = next(new for new in makers if isinstance(new, types.BuiltinFunctionType))
    try:
        error = allocate(cls, *args)
    except TypeError:  # With several bases, only that of the largest layout will do.
        error = cls.__new__(cls, *args)
    with suppress(TypeError):
        _builtin(cls).__init__(error, *args)
    return error
