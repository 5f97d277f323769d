"""Tunes glibc's allocator for networks. It affects the whole process, so only entry points do."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # malloc.h


def reuse_freed_memory() -> None:
    """Makes glibc keep freed memory for reuse.

    Else it hands each layer's features back to the system, and the next layer faults them in.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # a thread's own heap ignores the thresholds
