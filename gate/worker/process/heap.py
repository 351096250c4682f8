"""What glibc's allocator tells of its heap. Under another C library, it seems empty."""

import ctypes

_LIBC = ctypes.CDLL(None)
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
_HOLE_SIZES = [2**power for power in range(24, 11, -1)]


class _Account(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS.split())


def allocated_bytes() -> int:
    account = _account()
    return int(account.hblkhd + account.uordblks)  # mapped, and in the heap


def fill_holes() -> None:
    """Takes the free blocks for good, so that later ones come from the heap's end."""
    account = _account()
    if not (left := account.fordblks - account.keepcost):
        return
    for function in (_LIBC.malloc, _LIBC.sbrk):
        function.restype = ctypes.c_size_t
    end = _LIBC.sbrk(0) - account.keepcost
    for size in _HOLE_SIZES:
        while size <= left and _LIBC.malloc(size) < end:
            left -= size


def _account() -> _Account:
    if not hasattr(_LIBC, "mallinfo2"):
        return _Account()
    _LIBC.mallinfo2.restype = _Account
    account: _Account = _LIBC.mallinfo2()
    return account
