"""Holding back the signals that end a process until its work is saved."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator


class StopTraining(Exception):
    """Raise it in `on_iteration` to end the run at that iteration, with all its usual files."""


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Yields a test for whether a stop was asked for. The signals are passed on when it ends.

    They are Ctrl-C, SIGTERM, SIGHUP, and SIGUSR2 if it has a handler, as submitit's notice of
    pre-emption. One that is ignored, as SIGHUP is under `nohup`, stays ignored.
    """
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP"):
        numbers.append(signal.SIGHUP)
    if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
        numbers.append(signal.SIGUSR2)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    numbers = [n for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    for asked in dict.fromkeys(received):
        signal.raise_signal(asked)
    if received:
        raise KeyboardInterrupt  # the caller's own handler returned, but the run is unfinished


@contextlib.contextmanager
def enforce_signal_timeout(number: int, timeout_seconds: float) -> Iterator[None]:
    """If the block outlasts the signal `number` by `timeout_seconds`, call its handler anyway.

    That happens on another thread, since the main one may be inside one long computation.
    """
    handler, has_exited = signal.getsignal(number), threading.Event()
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def watch_signals() -> None:
        while not has_exited.is_set():
            is_received = number in receiver.recv(64)
            if is_received and not has_exited.wait(timeout_seconds) and callable(handler):
                try:
                    handler(number, None)
                except SystemExit as ending:  # it would end only this thread
                    os._exit(ending.code if isinstance(ending.code, int) else 1)

    previous_descriptor = signal.set_wakeup_fd(sender.fileno())
    watcher = threading.Thread(target=watch_signals, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        has_exited.set()
        sender.close()
        watcher.join()
        receiver.close()
