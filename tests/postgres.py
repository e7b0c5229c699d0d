"""A PostgreSQL server of our own, in a temporary folder and on a socket there."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def is_installed():
    return shutil.which("initdb") is not None


@contextmanager
def server():
    """Its folder, for `url` and `control`."""
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        _run(
            folder, "initdb", "--no-sync", "--username=eigm", "--auth=trust", "--encoding=UTF8", "--locale=C"
        )
        control(folder, "start")
        try:
            yield folder
        finally:
            control(folder, "stop")


def control(folder, action):
    _run(folder, "pg_ctl", action, "--wait", "--mode=immediate", "--log=log", f"--options=-k {folder} -h ''")


def url(folder, database):
    """That of a new database."""
    import psycopg

    with psycopg.connect(host=folder, user="eigm", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    return f"postgresql://eigm@/{database}?host={folder}"


def _run(folder, program, *arguments):
    command = [Path(shutil.which("initdb")).resolve().with_name(program), "--pgdata=data", *arguments]
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
