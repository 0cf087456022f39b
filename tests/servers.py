"""Real server processes on loopback, for the tests that need one."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import httpx


def eventually(check, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx.TransportError):
            if check():
                return
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Server(httpx.Client):
    """`whenwhere serve MODEL FLAGS`, and a client for it. Its output goes to the file `log`."""

    def __init__(self, model, *flags, env=None, log=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        super().__init__(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        self.model, self.log, self.env = model, log or model.with_suffix(".log"), env or {}
        self.command = [sys.executable, "-m", "whenwhere", "serve", str(model)]
        self.command += ["--port", str(port), *flags]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                start_new_session=True,
            )
        eventually(lambda: self.process.poll() is not None or self.get("/health").is_success)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def lists(self, **query):
        return self.get("/recommend", params=query).raise_for_status().json()["items"]


@contextlib.contextmanager
def servers():
    """Yields a function that takes the arguments of `Server`. All are killed afterwards."""
    started = []

    def start(*arguments, **options):
        started.append(Server(*arguments, **options))
        return started[-1]

    try:
        yield start
    finally:
        for server in started:
            server.kill()
            server.close()
    for server in started:
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
