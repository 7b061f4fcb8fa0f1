import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import PASSWORD, free_port, started, wait_for


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)
        options = ["-U", "team", "-A", "scram-sha-256", "--pwfile=password", "--no-sync", "-E", "UTF8"]
        subprocess.run([initdb, "-D", "data", *options], cwd=home, user=user, check=True, capture_output=True)
        port = free_port()
        server = [Path(initdb).with_name("postgres"), "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", home]
        with started(server, home, user=user) as process:
            wait_for(lambda: "ready to accept connections" in process.output(), "PostgreSQL")
            yield f"postgresql+psycopg://team:{PASSWORD}@127.0.0.1:{port}/postgres"
            process.send_signal(signal.SIGQUIT)
            process.wait(30)
