"""An event loop that several programs share, and that can end what one of them leaves behind.

`asyncio.run` gets that by closing its loop. This one goes on, so it notes whose each task, timer
and executor job is. Work that outlived its trial would take the next trial's answers, or reach
real servers once the playback has ended.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from typing import Any
from weakref import WeakSet


class Leftovers:
    """What one program has started on the loop."""

    def __init__(self) -> None:
        self.tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self.timers: WeakSet[asyncio.TimerHandle] = WeakSet()
        self.threads = ThreadPoolExecutor(thread_name_prefix="asyncio")

    async def cancel(self) -> None:
        """End the tasks and drop the timers. Threads cannot be cancelled, only waited for."""
        while running := asyncio.all_tasks().intersection(self.tasks):
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        for timer in list(self.timers):
            timer.cancel()


running_program: ContextVar[Leftovers | None] = ContextVar("failarium_program", default=None)


class ProgramLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._known: WeakSet[asyncio.Task[Any]] = WeakSet()
        super().__init__()

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        # Every task schedules its first step here, even one that bypasses `create_task`.
        task = getattr(callback, "__self__", None)
        if isinstance(task, asyncio.Task) and task not in self._known:
            self._known.add(task)
            if program := running_program.get():
                program.tasks.add(task)
        return super().call_soon(callback, *args, context=context)

    def call_at(self, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(*args, **options)
        if program := running_program.get():
            program.timers.add(timer)
        return timer

    def run_in_executor(self, executor: Any, /, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        if executor is None and (program := running_program.get()):
            executor = program.threads
        return super().run_in_executor(executor, *args)
