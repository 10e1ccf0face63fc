"""Memory as the operating system sees it, so that every library is measured alike."""

import ctypes
import gc
import platform
import threading
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")

SAMPLE_SECONDS = 0.002


def resident_bytes() -> int:
    """This process's resident memory, after handing back what has been freed."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return int(psutil.Process().memory_info().rss)


def with_peak_bytes(call: Callable[[], T]) -> tuple[T, int]:
    """What `call` returns, and the most that resident memory rose meanwhile. Sampling slows `call`."""
    before = resident_bytes()
    process, finished, samples = psutil.Process(), threading.Event(), [before]

    def sample() -> None:
        while not finished.wait(SAMPLE_SECONDS):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        result = call()
    finally:
        finished.set()
        sampler.join()
    return result, max(*samples, process.memory_info().rss) - before
