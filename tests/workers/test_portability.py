"""The source uses nothing that Windows lacks."""

import ast
from pathlib import Path

import portfolio
import portfolio_models
import portfolio_workers

POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
POSIX_ATTRIBUTES = {"fork", "geteuid", "getuid", "killpg", "setsid", "sched_getaffinity", "SIGHUP", "SIGKILL"}


def test_no_module_uses_a_posix_only_name():
    packages = (portfolio, portfolio_models, portfolio_workers)
    paths = [path for package in packages for path in Path(package.__path__[0]).rglob("*.py")]
    uses = [
        f"{path}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if (isinstance(node, ast.alias) and node.name in POSIX_MODULES | POSIX_ATTRIBUTES)
        or (isinstance(node, ast.ImportFrom) and node.module in POSIX_MODULES)
        or (isinstance(node, ast.Attribute) and node.attr in POSIX_ATTRIBUTES)
    ]
    assert len(paths) > 100
    assert uses == []
