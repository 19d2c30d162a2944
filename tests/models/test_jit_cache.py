"""Numba's cache on the disk, across an upgrade of the code that it was written for."""

import os
import shutil
import subprocess
import sys

import pytest

POINT = """
from typing import NamedTuple

class Point(NamedTuple):
    x: int
    y: int
"""
ARITHMETIC = """
from fourier_beam.models.runtime.jit import compiled
from tiny.{module} import Point

@compiled
def area(point):
    return point.x * point.y
"""
SCALE = """
from fourier_beam.models.runtime.jit import helper
from tiny.constants import (
    FACTOR,
)

@helper
def times(value):
    return FACTOR * value
"""
PROGRAM = """
from tiny.arithmetic import Point, area

print(area(Point(6, 7)), "loaded" if area.stats.cache_hits else "compiled")
"""


def write_package(folder, module_of_point):
    (folder / "__init__.py").touch()
    (folder / f"{module_of_point}.py").write_text(POINT)
    (folder / "arithmetic.py").write_text(ARITHMETIC.format(module=module_of_point))


def run_program(folder):
    finished = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=folder,
        env=os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


@pytest.mark.parametrize("is_old_module_removed", [True, False])
def test_an_index_that_names_a_moved_class_does_not_break_the_next_run(
    tmp_path, is_old_module_removed
):
    package = tmp_path / "tiny"
    package.mkdir()
    write_package(package, module_of_point="old_home")
    assert run_program(tmp_path) == "42 compiled"
    (index,) = tmp_path.rglob("*.nbi")
    assert b"tiny.old_home" in index.read_bytes()

    # The function stays on its line, so Numba looks in the same index.
    write_package(package, module_of_point="another_home")
    if is_old_module_removed:
        (package / "old_home.py").unlink()
    else:
        (package / "old_home.py").write_text("")
    assert run_program(tmp_path) == "42 compiled"
    assert list(tmp_path.rglob("*.nbi")) == [index]
    assert run_program(tmp_path) == "42 loaded"


@pytest.mark.parametrize("imports", ["from tiny.scale import times", "from tiny import scale"])
def test_an_edit_two_imports_away_is_compiled_in(tmp_path, imports):
    package = tmp_path / "tiny"
    package.mkdir()
    write_package(package, module_of_point="shapes")
    call = "times" if imports.endswith("times") else "scale.times"
    arithmetic = (package / "arithmetic.py").read_text().replace("point.x", f"{call}(point.x)")
    (package / "arithmetic.py").write_text(f"{imports}\n{arithmetic}")
    (package / "scale.py").write_text(SCALE)
    (package / "constants.py").write_text("FACTOR = 1\n")
    assert run_program(tmp_path) == "42 compiled"

    (package / "constants.py").write_text("FACTOR = 10\n")
    assert run_program(tmp_path) == "420 compiled"
    (package / "unrelated.py").write_text("FACTOR = 100\n")
    assert run_program(tmp_path) == "420 loaded"


def test_a_zipped_package_runs(tmp_path, monkeypatch):
    package = tmp_path / "source" / "tiny"
    package.mkdir(parents=True)
    write_package(package, module_of_point="shapes")
    archive = shutil.make_archive(tmp_path / "tiny", "zip", package.parent)
    monkeypatch.setenv("PYTHONPATH", archive, prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run_program(tmp_path) == "42 compiled"
