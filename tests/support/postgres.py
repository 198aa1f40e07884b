"""A real PostgreSQL server on loopback. It needs no pytest, so the benchmarks use it too."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

PASSWORD = "correct-horse-42"


def find_programs():
    """The folder with the server's programs, if there is one. Debian keeps it off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


class Postgres:
    def __init__(self, folder, port, settings):
        self.port = port
        self._programs, self._data = find_programs(), folder / "data"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self._numbers = itertools.count()
        # It refuses to run as root.
        self._as = {"user": "nobody", "cwd": folder} if os.getuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(folder, "nobody")
        options = ["-U", "gateway", "-A", "scram-sha-256", "--pwfile", folder / "password"]
        subprocess.run(
            [self._programs / "initdb", "-N", "-E", "UTF8", *options, self._data],
            check=True,
            capture_output=True,
            **self._as,
        )

    def url(self, database="postgres"):
        return f"postgresql://gateway:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"test{next(self._numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = subprocess.Popen(
            [self._programs / "postgres", "-D", self._data, "-p", str(self.port), *settings],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self._as,
        )
        while True:
            assert self.process.poll() is None, "PostgreSQL ended before it listened"
            with suppress(psycopg.OperationalError):
                return sql(self.url(), "SELECT 1")
            time.sleep(0.05)

    def stop(self):
        """As in a crash: no checkpoint, and no goodbye to wait for."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def processes(self):
        return [parent := psutil.Process(self.process.pid), *parent.children()]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True, options="-csearch_path=hermes_actors") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def open_postgres(port, **settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder), port, settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
