"""Real scheduler, worker and S3 server processes, all on the loopback address."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask
from distributed import Client

from tests.builders import free_port, is_listening, require, wait_for


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Cluster(ExitStack):
    """A scheduler, to which single-thread workers can be added."""

    def __init__(self, folder, workers):
        super().__init__()
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", []
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", port, "--scheduler-file", self.file)
        wait_for(self.file.exists)
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        self.add_workers(workers)

    def add_workers(self, count):
        before = set(self.client.nthreads())
        for _ in range(count):
            options = ["--nthreads", 1, "--no-nanny", "--local-directory", self.folder]
            self.workers.append(self._start("worker", self.address, *options))
        wait_for(lambda: len(set(self.client.nthreads()) - before) == count)

    def _start(self, kind, *options):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", kind, *options, *loopback]
        # A worker has no nanny, so that it stays dead when killed; but it has the nanny's settings.
        nanny = dask.config.get("distributed.nanny.pre-spawn-environ")
        environment = {**os.environ, **{name: str(value) for name, value in nanny.items()}}
        return self.enter_context(running(command, cwd=self.folder, env=environment))


@contextmanager
def s3_server(kind, folder):
    """Yield the environment that points S3 clients, with dummy keys, at a server with a bucket."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    if kind == "rclone":
        command = [require(shutil.which("rclone"), "rclone"), "serve", "s3", folder]
        command += ["--addr", f"127.0.0.1:{port}", "--auth-key", "dummy,dummy", "--config", ""]
    with running(command):
        wait_for(lambda: is_listening(port))
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            # rclone answers a ranged read with the whole object's checksum.
            "AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required",
            "NO_PROXY": "127.0.0.1",
        }


@contextmanager
def web_server(folder, answer):
    """Serve a folder, and yield its URL. `answer(path, is_file)` may give an error's status."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            status = answer(self.path, os.path.isfile(self.translate_path(self.path)))
            return self.send_error(status) if status else super().send_head()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
