"""A system-call filter for the ways out that namespaces leave open."""

import errno
import platform
import struct
import sys

# Each processor's audit number, then its numbers for socket, add_key, request_key and keyctl.
_CALLS = {
    "x86_64": (0xC000003E, 41, 248, 249, 250),
    "aarch64": (0xC00000B7, 198, 217, 218, 219),
}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_AF_VSOCK = 40

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _PROCESSOR, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def program() -> bytes | None:
    """Classic BPF for this processor, or None if its call numbers are not known here.

    It refuses VM sockets, which reach a hypervisor from any network namespace; the kernel's
    keyring, which holds the user's keys; and io_uring and foreign ABIs, which would get round it.
    """
    if platform.machine() not in _CALLS or sys.maxsize < 1 << 32:
        return None
    processor, socket, *keyring = _CALLS[platform.machine()]
    absent = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    # A test is followed by how many steps to skip if it holds, and how many if it does not.
    steps = [(_LOAD, 0, 0, _PROCESSOR), (_IF_EQUAL, 1, 0, processor), absent]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), absent]
    for number in (*keyring, _IO_URING_SETUP):
        steps += [(_IF_EQUAL, 0, 1, number), absent]
    steps += [(_IF_EQUAL, 0, 3, socket), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    steps += [(_IF_EQUAL, 0, 1, _AF_VSOCK), (_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT)]
    steps += [(_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)
