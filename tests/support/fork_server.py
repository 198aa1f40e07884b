"""Imports some modules once, and then forks a `python -m hermes_actors` for each request.

`forking.py` runs it by path, with the modules as arguments and a socket as stdin. A request is five
descriptors: a line to answer on, a file of orders, and the three standard streams. On the line go
the pid with a descriptor of the process, and later its exit status.

A request with one descriptor and the names of more modules forks a branch: a server that has those
modules too, and takes its requests from that descriptor. A server ends when its socket does.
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


def _import_all(modules, names_read):
    """Add the names of the variables that are looked up meanwhile to `names_read`."""
    kind = type(os.environ)
    usual = kind.__getitem__
    kind.__getitem__ = lambda environ, name: names_read.add(name) or usual(environ, name)
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # A collection in a child would copy every page that it goes through.
    gc.enable()
    kind.__getitem__ = usual
    sys.stdout.flush()


def _serve(requests):
    """Return only in a child, with the words and the descriptors of its request."""
    lines = {}
    while True:
        for ready in select.select([requests, *lines], [], [])[0]:
            if ready is not requests:
                _report_end(ready, lines.pop(ready))
                continue
            words, descriptors, _, _ = socket.recv_fds(requests, 4096, 5)
            if not descriptors:
                os._exit(0)
            if (pid := os.fork()) == 0:
                for each in (requests, *lines.values()):
                    each.close()
                for process in lines:
                    os.close(process)
                return words.decode().split(), descriptors
            if len(descriptors) > 1:
                lines[process := os.pidfd_open(pid)] = socket.socket(fileno=descriptors.pop(0))
                socket.send_fds(lines[process], [b"%d" % pid], [process])
            for each in descriptors:
                os.close(each)


def _report_end(process, line):
    end = os.waitid(os.P_PIDFD, process, os.WEXITED)
    os.close(process)
    with line:
        line.send(b"%d" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))


def _become_the_program(names_read, line, orders, *streams):
    os.close(line)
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


def main():
    # These two look up variables for what the program has no use for: WSGI, and the user's site.
    importlib.import_module("wsgiref.handlers")
    importlib.import_module("sysconfig").get_config_vars()
    # A gateway on stdio takes its parent for its client, and that is the test.
    test = os.getppid()
    os.getppid = lambda: test
    names_read, modules, descriptors = set(), sys.argv[1:], [os.dup(0)]
    while len(descriptors) == 1:
        _import_all(modules, names_read)
        modules, descriptors = _serve(socket.socket(fileno=descriptors[0]))
    _become_the_program(names_read, *descriptors)


if __name__ == "__main__":
    main()
