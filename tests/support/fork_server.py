"""Imports some modules once, and then forks a `python -m hermes_actors` for each request.

`forking.py` runs it by path, with the modules as arguments and a socket as stdin. A request is five
descriptors: a line to answer on, a file of orders, and the three standard streams. On the line go
the pid with a descriptor of the process, and later its exit status.
"""

import gc
import importlib
import marshal
import os
import runpy
import select
import socket
import sys

# Python and the C library read these for themselves, as they start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "MALLOC_", "SSL_", "OPENSSL_")


def _import_all(modules):
    """Return the names of the variables that were looked up meanwhile."""
    # These two look up variables for what the program has no use for: WSGI, and the user's site.
    importlib.import_module("wsgiref.handlers")
    importlib.import_module("sysconfig").get_config_vars()
    kind, names = type(os.environ), set()
    usual = kind.__getitem__
    kind.__getitem__ = lambda environ, name: names.add(name) or usual(environ, name)
    for module in modules:
        importlib.import_module(module)
    kind.__getitem__ = usual
    return names


def _serve():
    """Return only in a child, with the descriptors of its orders and its streams."""
    requests, lines = socket.socket(fileno=os.dup(0)), {}
    while True:
        for ready in select.select([requests, *lines], [], [])[0]:
            if ready is not requests:
                _report_end(ready, lines.pop(ready))
                continue
            _, descriptors, _, _ = socket.recv_fds(requests, 1, 5)
            if not descriptors:
                os._exit(0)
            line = socket.socket(fileno=descriptors.pop(0))
            if (pid := os.fork()) == 0:
                for each in (requests, line, *lines.values()):
                    each.close()
                for process in lines:
                    os.close(process)
                return descriptors
            for each in descriptors:
                os.close(each)
            lines[process := os.pidfd_open(pid)] = line
            socket.send_fds(line, [b"%d" % pid], [process])


def _report_end(process, line):
    end = os.waitid(os.P_PIDFD, process, os.WEXITED)
    os.close(process)
    with line:
        line.send(b"%d" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))


def _become_the_program(names_read, orders, *streams):
    with open(orders, "rb") as file:
        arguments, folder, environment = marshal.load(file)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    changed = {name for name, _ in environment.items() ^ os.environ.items()}
    if any(name in names_read or name.startswith(_READ_AT_START) for name in changed):
        # What is in memory was made under other variables, so this one starts afresh.
        os.execve(sys.executable, [sys.executable, "-m", "hermes_actors", *arguments], environment)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    sys.path.insert(0, os.getcwd())
    runpy.run_module("hermes_actors", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    names_read = _import_all(sys.argv[1:])
    gc.freeze()  # A collection in a child would copy every page that it goes through.
    gc.enable()
    sys.stdout.flush()
    # A gateway on stdio takes its parent for its client, and that is the test.
    test = os.getppid()
    os.getppid = lambda: test
    _become_the_program(names_read, *_serve())
