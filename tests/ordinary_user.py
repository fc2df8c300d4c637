"""Runs benches and flight software with no privileges. If the tests run as root, that is as `nobody`."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from execs import LOCKSTEP, SOURCES
from harness import BINARY, TIMEOUT, Bench

# Root's own TMPDIR may be closed to others.
OPEN_FOLDER = "/tmp" if os.getuid() == 0 else None


@pytest.fixture(scope="session")
def programs():
    """A folder that anyone can read, with flatbridge and the static test programs."""
    with tempfile.TemporaryDirectory(dir=OPEN_FOLDER) as folder:
        os.chmod(folder, 0o755)
        shutil.copy(BINARY, Path(folder) / "flatbridge")
        for source in SOURCES.glob("*.c"):
            flags = "-O1", "-Wall", "-Wextra", "-Werror", "-static", "-pthread"
            subprocess.run(["cc", *flags, source, "-o", Path(folder) / source.stem], check=True)
        for program in Path(folder).iterdir():
            program.chmod(0o755)
        yield Path(folder)


class User:
    def __init__(self, home, programs):
        self.home, self.binary, self.benches, self.processes = home, programs / "flatbridge", [], []
        path = f"{programs}:{os.environ['FLATBRIDGE_FLIGHT_TOOLS']}:/usr/bin:/bin:/usr/sbin"
        self.options = {"cwd": home, "env": {"PATH": path, "HOME": str(home), "XDG_RUNTIME_DIR": str(home)}}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def write(self, name, content):
        path = self.home / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o644)
        return path

    def run(self, *command, timeout=TIMEOUT):
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **self.options)

    def start(self, text, *arguments):
        name = f"bench{len(self.benches)}"
        file = self.write(f"{name}.toml", text)
        self.benches.append(Bench(file, self.home / name, *arguments, launcher=(self.binary,), **self.options))
        return self.benches[-1]

    def lockstep(self, text, *arguments):
        """Starts a bench whose time stands still whenever no program runs."""
        return self.start(text + '\n[lockstep]\nwhen_lost = "wait"\npatience = "60 s"\n', *LOCKSTEP, *arguments)

    def spawn(self, bench, *command):
        command = [self.binary, "exec", "--dir", bench.folder, "--", *command]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.processes.append(subprocess.Popen(command, bufsize=0, **pipes, **self.options))
        return self.processes[-1]

    def exec(self, bench, *command, **options):
        return self.run(self.binary, "exec", "--dir", bench.folder, "--", *command, **options)

    def output(self, bench, *command, **options):
        result = self.exec(bench, *command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def shell(self, bench, script, **options):
        return self.output(bench, "sh", "-ec", script, **options)

    def python(self, bench, script, **options):
        return self.output(bench, "python", "-c", script, **options)


@pytest.fixture
def user(programs):
    with tempfile.TemporaryDirectory(dir=OPEN_FOLDER) as home:
        user = User(Path(home), programs)
        yield user
        try:
            for bench in user.benches:
                if bench.process.poll() is None:
                    assert bench.json("status")["heap_calls"] == 0
                    assert bench.stop() == 0, bench.errors()
        finally:
            for process in user.processes:
                process.kill()
                process.communicate()
            for bench in user.benches:
                bench.close()
