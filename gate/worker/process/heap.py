"""Reads the state of glibc's heap, and fills its holes. Under another C library, it seems empty."""

import ctypes

_LIBC = ctypes.CDLL(None)

# A choice: holes are filled with blocks from 16 MiB down to a page of 4 KiB. The largest go first,
# so that few calls are needed.
_BLOCK_SIZES = [2**power for power in range(24, 11, -1)]


class _Mallinfo2(ctypes.Structure):
    """glibc's `struct mallinfo2`. See mallinfo(3)."""

    _fields_ = (
        ("arena", ctypes.c_size_t),
        ("ordblks", ctypes.c_size_t),
        ("smblks", ctypes.c_size_t),
        ("hblks", ctypes.c_size_t),
        ("hblkhd", ctypes.c_size_t),  # the bytes in blocks that are mapped apart from the heap
        ("usmblks", ctypes.c_size_t),
        ("fsmblks", ctypes.c_size_t),
        ("uordblks", ctypes.c_size_t),  # the bytes in use in the heap
        ("fordblks", ctypes.c_size_t),  # the free bytes in the heap
        ("keepcost", ctypes.c_size_t),  # those of the free bytes that lie at the heap's end
    )


def allocated_bytes() -> int:
    """Returns the bytes that `malloc` has handed out, and that are not yet freed."""
    info = _read_mallinfo()
    return int(info.hblkhd + info.uordblks)


def fill_holes() -> None:
    """Allocates the heap's free blocks for good, so that later ones come from its end."""
    info = _read_mallinfo()
    bytes_in_holes = info.fordblks - info.keepcost
    if bytes_in_holes == 0:
        return
    _LIBC.malloc.restype = ctypes.c_size_t
    _LIBC.sbrk.restype = ctypes.c_size_t
    end_of_used_heap = _LIBC.sbrk(0) - info.keepcost
    for size in _BLOCK_SIZES:
        while size <= bytes_in_holes:
            address = _LIBC.malloc(size)
            if address >= end_of_used_heap:  # no hole of this size is left
                break
            bytes_in_holes -= size


def release_free_pages() -> None:
    """Hands the heap's free pages back to the system. See malloc_trim(3)."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def _read_mallinfo() -> _Mallinfo2:
    if not hasattr(_LIBC, "mallinfo2"):
        return _Mallinfo2()  # all zeros
    _LIBC.mallinfo2.restype = _Mallinfo2
    info: _Mallinfo2 = _LIBC.mallinfo2()
    return info
