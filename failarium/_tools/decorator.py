"""`@tool`. Programs import it in production, so all that it needs for a recording loads later."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from failarium._util.errors import invalid
from failarium._wire import tool_route

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /, *, effect: bool = False, name: str | None = None) -> F: ...
@overload
def tool(*, effect: bool = False, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, effect: bool = False, name: str | None = None) -> Any:
    """Mark a function or a method that touches the world, as `@tool` or `@tool(effect=True)`.

    Outside Failarium, it is a plain call. In a recording, its arguments and its result or exception
    go on the tape. On replay, the tape answers and the body does not run.

    Args:
        function: A sync or async function, but no generator.
        effect: Whether a call changes the world, so that `stress` must count it.
        name: The name that the model knows the tool by, if that is not the function's.
    """
    if not isinstance(effect, bool):
        raise invalid(f"effect is True or False, not {effect!r}")
    if not (name is None or (isinstance(name, str) and name)):
        raise invalid(f"a tool's name is text, not {name!r}")
    if function is None:
        return functools.partial(tool, effect=effect, name=name)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(tool(function.__func__, effect=effect, name=name))
    _check(function, name)
    tool_route.look_for_proxy()
    return functools.wraps(function)(_wrapper(function, name or function.__name__, effect))


def _check(function: Any, name: str | None) -> None:
    is_named = name is not None or hasattr(function, "__name__")
    if isinstance(function, type) or not (callable(function) and is_named):
        raise invalid(
            f"@tool takes a function, not {function!r:.80}; put it directly above the def, "
            "and give name= to a callable that has no name"
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise invalid(
            f"{name or function.__name__} is a generator, whose body runs after the call is over; "
            "put @tool on a function that returns its items as a list"
        )


def _wrapper(function: Any, name: str, effect: bool) -> Callable[..., Any]:
    listeners = tool_route.listeners

    @functools.cache
    def taped() -> Any:
        from failarium._tools.calling import TapedFunction

        return TapedFunction(function, name, effect)

    # A bare `raise` adds no frame. So a recorded error and its replay print the same traceback,
    # with nothing of ours in it.
    def call(*args: Any, **kwargs: Any) -> Any:
        if not listeners:
            return function(*args, **kwargs)
        try:
            return taped().call(args, kwargs)
        except BaseException as error:
            _drop_our_frames(error)
            raise

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if not listeners:
            return await function(*args, **kwargs)
        try:
            return await taped().call_async(args, kwargs)
        except BaseException as error:
            _drop_our_frames(error)
            raise

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return call_async if is_async else call


def _drop_our_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__package__") == __package__:
        entry = entry.tb_next
    BaseException.with_traceback(error, entry)  # A frozen dataclass refuses an assignment.
