"""Calls in another process, for native code that may crash or cannot be interrupted.

A fresh interpreter runs this file as a script, so it imports nothing of the package.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from typing import IO, Any, TypeAlias

Notify: TypeAlias = Callable[[Any], None]
Task: TypeAlias = Callable[[Notify], Any]
"""It runs in the child, and may send messages to the parent while it does."""

EXEC_VARIABLE = "ONNX2TRT_PY_EXEC"
"""It tells a Python under the `exec` command what to replace. Our own children need the real packages."""

_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[4:]; import runpy; "
    "runpy.run_path(sys.argv[1])['serve'](int(sys.argv[2]), int(sys.argv[3]), sys.stdin.buffer)"
)
_LARGE = 1 << 20  # From this size on, bytes come back in shared memory, which is several times as fast as a pipe.
_forking = threading.Lock()  # Or a second thread's child would inherit the first one's pipe, and keep it open.
_harmless_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def can_fork() -> bool:
    """Another thread may hold a lock, such as that of a module's import, for which the fork would wait for ever."""
    return hasattr(os, "fork") and set(threading.enumerate()) <= {threading.current_thread(), *_harmless_threads}


class Crash(Exception):
    """The child ended without an answer. The message says how."""


class Child:
    """A process that runs tasks one after another. It ends with the `with` block, or with this process."""

    def __init__(self, *, fork: bool = False, task: Task | None = None) -> None:
        """A fork starts at once and has this process's memory, but no CUDA if this process has used it.

        Its first `task` is not pickled.
        """
        self._process: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._shared = os.memfd_create("results") if hasattr(os, "memfd_create") else -1
        with _forking:
            self._pid, self._tasks, self._answers = self._fork(task) if fork else self._start()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> tuple[int, IO[bytes], IO[bytes]]:
        command = [sys.executable, "-c", _START, __file__, *map(str, (os.getpid(), self._shared, *sys.path))]
        shared = [self._shared] * (self._shared >= 0)
        env = {name: value for name, value in os.environ.items() if name != EXEC_VARIABLE}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=shared, env=env)
        self._process = process
        assert process.stdin and process.stdout
        return process.pid, process.stdin, process.stdout

    def _fork(self, task: Task | None) -> tuple[int, IO[bytes], IO[bytes]]:
        parent, (tasks_out, tasks_in), (answers_out, answers_in) = os.getpid(), os.pipe(), os.pipe()
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.simplefilter("ignore", DeprecationWarning)  # Of other threads, which numpy always has.
            # The child must never collect our garbage. An onnxruntime session there waits for ever for its threads.
            if gc.isenabled():
                stack.callback(gc.enable)
            gc.disable()
            if (pid := os.fork()) == 0:
                gc.freeze()
        if pid == 0:
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                faulthandler.disable()
                os.dup2(answers_in, 1)
                serve(parent, self._shared, os.fdopen(tasks_out, "rb"), task)
            finally:
                os._exit(1)
        os.close(tasks_out)
        os.close(answers_in)
        return pid, os.fdopen(tasks_in, "wb"), os.fdopen(answers_out, "rb")

    def submit(self, task: Task) -> None:
        """Raises whatever pickling raises, after which the child is of no use."""
        import cloudpickle

        with contextlib.suppress(BrokenPipeError):  # `result` says why.
            cloudpickle.dump(task, self._tasks, pickle.HIGHEST_PROTOCOL)
            self._tasks.flush()

    def result(self, listen: Notify = lambda _: None) -> Any:
        """Waits for the oldest task, and returns or raises what it did."""
        while True:
            try:
                kind, content = pickle.load(self._answers)
            except (EOFError, pickle.UnpicklingError):
                raise Crash(_describe(self._wait())) from None
            if kind == "result":
                return content
            if kind == "shared":
                start, size = content
                return memoryview(mmap.mmap(self._shared, start + size, access=mmap.ACCESS_READ))[start:]
            if kind == "error":
                raise content
            listen(content)

    def close(self) -> None:
        if self._status is None:
            self._process.kill() if self._process else os.kill(self._pid, signal.SIGKILL)
            # Freeing its memory and its CUDA context takes a while, and nobody need wait for that.
            _harmless_threads.add(waiter := threading.Thread(target=self._wait, daemon=True))
            waiter.start()
            self._status = 0
        for pipe in (self._tasks, self._answers):
            with contextlib.suppress(OSError):
                pipe.close()
        if self._shared >= 0:
            os.close(self._shared)
            self._shared = -1

    def _wait(self) -> int:
        if self._status is None:
            self._status = 0
        with contextlib.suppress(ChildProcessError):  # A program that ignores SIGCHLD gets no status.
            process = self._process
            self._status = process.wait() if process else os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status


def _describe(status: int) -> str:
    if status >= 0:
        return f"with exit status {status}"
    name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
    return f"with {name}" + ", which usually means that memory ran out" * (name == "SIGKILL")


def serve(parent: int, shared: int, tasks: IO[bytes], task: Task | None = None) -> None:
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # What a library prints must not get among the answers.

    def send(kind: str, content: Any) -> None:
        with lock:
            pickle.dump((kind, content), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()

    def answer(result: Any) -> None:
        if not isinstance(result, memoryview):
            send("result", result)
        elif shared < 0 or result.nbytes < _LARGE:
            send("result", pickle.PickleBuffer(result.toreadonly()))
        else:
            with open(shared, "ab", closefd=False) as file:
                place = file.tell(), file.write(result)
            send("shared", place)

    def watch_parent() -> None:
        while os.name != "posix" or os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
    while task is not None or tasks.peek(1):  # type: ignore[attr-defined]
        try:
            task = task or pickle.load(tasks)
            answer(task(lambda message: send("message", message)))
        except Exception as error:
            send("error", _portable(error))
            if task is None:  # The rest of the stream makes no sense, and answers to it could fill the pipe.
                return
        task = None


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError("".join(traceback.format_exception(error)))
    return copy
