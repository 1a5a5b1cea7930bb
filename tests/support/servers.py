"""Real servers on loopback, for the tests and the benchmarks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import SkipTest

import psutil
import psycopg
lazy import s3fs

TOOLS_DIRECTORY = Path(__file__).parents[2] / ".venv" / "tools"
IS_ROOT = os.geteuid() == 0
REDIS_PASSWORD = "hunter2"


def find_or_install_executable(name, debian=None, conda=None):
    """Return the path of a program, first installing its Debian or conda-forge package if it is missing."""

    def find_executable():
        directories = [
            *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
            "/usr/sbin",
            TOOLS_DIRECTORY / str(conda) / "bin",
        ]
        return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, directories)]))

    if not find_executable() and debian and IS_ROOT and shutil.which("apt-get"):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-qqy", "--no-install-recommends", debian], env=environment)
    installer = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if not find_executable() and conda and installer:
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(
            [installer, "create", "-qy", "-p", TOOLS_DIRECTORY / conda, *channel, conda], check=True
        )
    if not find_executable() and not debian and not installer:
        raise SkipTest(f"{name} is missing, and so is micromamba, which would install it")
    assert find_executable(), f"{name} is missing: install {debian or conda}, or micromamba"
    return find_executable()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, description, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.1)
    return result


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def create_certificate(directory, subject_name="IP:127.0.0.1"):
    """Write a self-signed host.pem and its host.key, and return their paths."""
    certificate, key = directory / "host.pem", directory / "host.key"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-days", "2"]
    outputs = ["-addext", f"subjectAltName={subject_name}", "-out", certificate, "-keyout", key]
    subprocess.run(
        [find_or_install_executable("openssl", "openssl"), *request, *outputs],
        check=True,
        capture_output=True,
    )
    return certificate, key


class ManagedProcess:
    """A program that can be killed together with its children, and restarted."""

    def __init__(self, command, log_path, **popen_options):
        self.command, self.log_path = [str(argument) for argument in command], Path(log_path)
        self.popen_options, self.process = popen_options, None

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.popen_options
            )
        return self

    @property
    def is_alive(self):
        return self.process.poll() is None

    def kill(self):
        if self.process and self.is_alive:
            parent = psutil.Process(self.process.pid)
            parent.suspend()  # so that it starts no child after they are listed
            for process in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


@contextmanager
def _create_server_directory(name):
    """Not under pytest's temporary directory, which only its owner may enter."""
    with tempfile.TemporaryDirectory(prefix=f"portfolio-{name}-") as directory:
        if IS_ROOT:
            shutil.chown(directory, "nobody")
        yield Path(directory)


def _get_unprivileged_options(directory):
    """Postgres and PgBouncer refuse to run as root."""
    return {"user": "nobody", "cwd": directory} if IS_ROOT else {}


class PostgresServer(ManagedProcess):
    def __init__(self, directory):
        self.port, self.password = find_free_port(), uuid.uuid4().hex
        self.bin = Path(find_or_install_executable("initdb", "postgresql", "postgresql")).resolve().parent
        options = _get_unprivileged_options(directory)
        (directory / "password").write_text(self.password)
        setup = ["-D", directory / "data", "-U", "portfolio", "-E", "UTF8", "--no-locale", "--no-sync"]
        authentication = ["-A", "scram-sha-256", "--pwfile", directory / "password"]
        subprocess.run(
            [self.bin / "initdb", *setup, *authentication], check=True, capture_output=True, **options
        )
        arguments = ["-D", directory / "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__([self.bin / "postgres", *arguments], directory / "log", **options)

    def url(self, name):
        return f"postgresql://portfolio:{self.password}@127.0.0.1:{self.port}/{name}"

    def start(self):
        super().start()
        wait_until(self._is_ready, "Postgres")
        return self

    def _is_ready(self):
        if not self.is_alive:  # it refuses to start until the last child of a killed server has exited
            super().start()
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        """Yield the URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        yield self.url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)  # an immediate shutdown, which frees its shared memory
        self.process.wait()


@contextmanager
def run_postgres_server():
    with _create_server_directory("postgres") as directory, PostgresServer(directory) as server:
        yield server


@contextmanager
def run_pgbouncer(postgres):
    """Yield the port of a PgBouncer in transaction mode, which rotates among its server connections."""
    port, executable = find_free_port(), find_or_install_executable("pgbouncer", "pgbouncer", "pgbouncer")
    with _create_server_directory("pgbouncer") as directory:
        (directory / "users").write_text(f'"portfolio" "{postgres.password}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory / 'users'}\n"
            "pool_mode = transaction\nserver_round_robin = 1\n"
        )
        command = [executable, directory / "pgbouncer.ini"]
        with ManagedProcess(command, directory / "log", **_get_unprivileged_options(directory)):
            wait_until(lambda: is_port_open(port), "PgBouncer")
            yield port


class RedisServer(ManagedProcess):
    def __init__(self, directory, certificate=None, key=None):
        """With a `certificate` and `key`, it accepts only TLS."""
        self.port = find_free_port()
        self.url = f"{'rediss' if certificate else 'redis'}://:{REDIS_PASSWORD}@127.0.0.1:{self.port}/0"
        command = [find_or_install_executable("redis-server", "redis-server", "redis-server")]
        command += ["--bind", "127.0.0.1", "--requirepass", REDIS_PASSWORD, "--save", "", "--dir", directory]
        if certificate:
            command += ["--tls-port", self.port, "--tls-cert-file", certificate, "--tls-key-file", key]
            command += ["--tls-auth-clients", "no"]
        super().__init__([*command, "--port", 0 if certificate else self.port], directory / "redis.log")


class S3Server(ManagedProcess):
    """SeaweedFS with one bucket, `fdd`. `environment` has the variables that a client needs."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        key, secret, self.port = "test", uuid.uuid4().hex, find_free_port()
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": key, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {"dir": directory, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1"}
        options |= {"s3.port": self.port, "s3.port.iceberg": 0, "s3.config": directory / "s3.json"}
        options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 64}
        for name in ("master.port", "volume.port", "filer.port"):
            options |= {name: find_free_port(), f"{name}.grpc": find_free_port()}
        options |= {"s3.port.grpc": find_free_port(), "volume.max": 16, "volume.minFreeSpace": "100MiB"}
        command = [find_or_install_executable("weed", conda="seaweedfs"), "server", "-s3"]
        command += [f"-{name}={value}" for name, value in options.items()]
        super().__init__(command, directory / "weed.log", cwd=directory)
        endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": endpoint,
        }
        self.filesystem = s3fs.S3FileSystem(
            key=key, secret=secret, endpoint_url=endpoint, use_listings_cache=False
        )

    def start(self):
        super().start()
        wait_until(lambda: is_port_open(self.port), "SeaweedFS")
        if not self.filesystem.exists("fdd"):
            self.filesystem.mkdir("fdd")
        return self
