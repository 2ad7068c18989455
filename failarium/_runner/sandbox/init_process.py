"""The first process of a sandbox. It is run as a script, and imports nothing of ours.

It hands out a socket that listens in the sandbox's network, is told what to run, and reports how
that ended, which bubblewrap would blur: it gives 128 + N for death by signal N. When this process
exits, the kernel kills every other one in the sandbox.
"""

import marshal
import os
import signal
import socket
import sys
import time
from contextlib import suppress

_PR_SET_DUMPABLE = 4


def main(channel: socket.socket) -> None:
    channel.set_inheritable(False)
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # which Python has changed
        signal.signal(number, signal.SIG_DFL)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        itself = os.open("/proc/self", os.O_RDONLY)
        socket.send_fds(channel, [b"ready"], [listener.fileno(), itself])
    with suppress(ImportError):  # Or the program could take this process over, and keep it alive.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    with channel.makefile("rb") as orders:
        argv, cwd, env, linger = marshal.loads(orders.read())
    if (program := os.fork()) == 0:
        try:
            os.setsid()
            os.chdir(cwd)
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            channel.send(b"errno %d\n" % (error.errno or 0))
        finally:
            os._exit(127)
    while (ended := os.wait())[0] != program:  # The others are orphans.
        pass
    channel.send(b"exit %d\n" % os.waitstatus_to_exitcode(ended[1]))
    deadline = time.monotonic() + linger
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.002)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
