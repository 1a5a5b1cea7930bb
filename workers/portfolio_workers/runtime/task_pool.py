"""A job's Dask tasks. Few are pending at a time, so the task graph stays small for any fleet."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from portfolio_workers.runtime.dask_cluster import get_worker_states
from portfolio_workers.runtime.task_context import TaskContext

TaskFunction = Callable[[TaskContext, Any], Any]
NO_WORKER_TIMEOUT_SECONDS = 120
WORKER_POLL_SECONDS = 2
PENDING_TASKS_PER_THREAD = 2  # one running, and one ready to start


@dataclass(frozen=True, repr=False)
class _Call:
    """A chain of functions as one opaque object, which Dask neither searches for futures nor prints."""

    context: TaskContext
    functions: tuple[TaskFunction, ...]
    argument: Any

    def __call__(self) -> Any:
        result = self.argument
        for function in self.functions:
            result = function(self.context, result)
        return result


@dataclass(frozen=True)
class _Task:
    call: _Call
    on_result: Callable[[Any], None]
    on_crash: Callable[[], None] | None = None
    is_isolated: bool = False


class TaskPool:
    """With Postgres the workers write their own results. With SQLite only the client writes."""

    def __init__(
        self, client: Client, context: TaskContext, priority: int, check_lease: Callable[[], None]
    ) -> None:
        self._client, self._context = client, context
        self._priority, self._check_lease = priority, check_lease
        self._client_writes = context.database.is_sqlite
        self._pending: dict[Future, _Task] = {}
        self._retry_in_isolation: list[_Task] = []
        self._completed: SimpleQueue[Future] = SimpleQueue()
        self._thread_count, self._workers_seen_at = 0, time.monotonic()

    def submit(
        self,
        compute: TaskFunction,
        save: TaskFunction,
        argument: Any,
        on_result: Callable[[Any], None],
        on_crash: Callable[[], None],
    ) -> None:
        """Call `on_result` with save(compute(argument)), or `on_crash` if that keeps killing workers."""
        if self._client_writes:
            call = _Call(self._context, (compute,), argument)
            self._start_task(_Task(call, partial(self.write, save, on_result=on_result), on_crash))
        else:
            self._start_task(_Task(_Call(self._context, (compute, save), argument), on_result, on_crash))

    def run(
        self,
        function: TaskFunction,
        argument: Any,
        on_result: Callable[[Any], None],
        on_crash: Callable[[], None],
    ) -> None:
        """Like `submit`, for a function that writes nothing to the database."""
        self._start_task(_Task(_Call(self._context, (function,), argument), on_result, on_crash))

    def write(self, save: TaskFunction, argument: Any, on_result: Callable[[Any], None]) -> None:
        """Call `on_result` with save(argument), run in whichever process writes to the database."""
        if self._client_writes:
            on_result(save(self._context, argument))
        else:
            self._start_task(_Task(_Call(self._context, (save,), argument), on_result))

    def wait_for_capacity(self) -> None:
        self._poll_workers()
        while len(self._pending) > PENDING_TASKS_PER_THREAD * self._thread_count:
            self._collect_result()

    def wait_for_completion(self) -> None:
        while self._pending or self._retry_in_isolation:
            if not self._pending:
                self._start_task(replace(self._retry_in_isolation.pop(), is_isolated=True))
            self._collect_result()

    def release_futures(self) -> None:
        for future in self._pending:
            future.release()

    def _start_task(self, task: _Task) -> None:
        key = f"{task.call.functions[0].__name__}-{uuid.uuid4().hex}"
        future = self._client.submit(task.call, key=key, priority=self._priority)
        self._pending[future] = task
        future.add_done_callback(self._completed.put)

    def _collect_result(self) -> None:
        self._check_lease()
        self._poll_workers()
        try:
            future = self._completed.get(timeout=1)
        except Empty:
            return
        task = self._pending.pop(future)
        try:
            result = future.result()
        except KilledWorker:
            if not task.is_isolated:  # Dask blames every task that a dead worker held, so each is rerun alone
                self._retry_in_isolation.append(task)
            elif task.on_crash:
                task.on_crash()
            else:
                raise
        else:
            task.on_result(result)
        finally:
            future.release()

    def _poll_workers(self) -> None:
        """Update the thread count. Raises ConnectionError if the tasks have long been unable to run."""
        elapsed_seconds = time.monotonic() - self._workers_seen_at
        if self._thread_count and elapsed_seconds < WORKER_POLL_SECONDS:
            return
        running, paused = get_worker_states(self._client)
        self._thread_count = sum(running.values())
        if running and not (paused and self._has_tasks_on(paused)):
            self._workers_seen_at = time.monotonic()
        elif elapsed_seconds > NO_WORKER_TIMEOUT_SECONDS:
            raise ConnectionError(
                f"Dask has paused {len(paused)} of its workers at their memory limit; raise that limit"
                if paused
                else "the Dask cluster has no workers; start one with `portfolio dask-worker`"
            )

    def _has_tasks_on(self, addresses: list[str]) -> bool:
        assigned_keys = {key for keys in self._client.processing(addresses).values() for key in keys}
        return any(future.key in assigned_keys for future in self._pending)
