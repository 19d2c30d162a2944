"""The package as others get it, and the examples that it shows them."""

import doctest
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

import pytest

import fourier_beam
from fourier_beam.models.bank import ModelBank
from fourier_beam.operators.learning.driver import ShardDriver
from tests.helpers import FLAGS, Results, assert_same, events, learn

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lend_compiled_code(package):
    """Copy Numba's cache to an installed package, which would take a minute to make its own.

    The hashes are left out, so that the package must still compile and cache something.
    """
    for layer in ("models", "operators"):
        for path in (ROOT / layer).rglob("__pycache__/*.nb[ic]"):
            copy = package / path.relative_to(ROOT)
            if copy.parents[1].exists() and not path.name.startswith("hashing."):
                copy.parent.mkdir(exist_ok=True)
                shutil.copy(path, copy)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_installed_outside_the_checkout_it_runs(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy, python = tmp_path / "copy", tmp_path / "env" / "bin" / "python"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build")
    )
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", cwd=copy)  # By way of the sdist.
        target = next((copy / "dist").glob("*.whl"))
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            call("git", *arguments, cwd=copy)
        target = f"git+{copy.as_uri()}"
    # The dependencies are borrowed by path, which leaves out this environment's editable install.
    call(sys.executable, "-m", "venv", "--without-pip", python.parents[1])
    site = call(python, "-c", "import site; print(site.getsitepackages()[0])").strip()
    Path(site, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(
        python,
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    )
    shutil.rmtree(copy)

    (tmp_path / "models.py").write_text("raise ImportError('the user has a models.py too')")
    where = call(python, "-c", "import fourier_beam.models as m; print(m.__file__)", cwd=tmp_path)
    assert where.startswith(site)
    package = Path(where).parents[1]
    assert package.joinpath("pipelines/report/page.html.jinja").exists()
    if source == "git":  # One run is enough.
        assert "--period" in call(python.with_name("fourier-beam"), "run", "--help", cwd=tmp_path)
        return
    expected = learn(events(300), model="fmlp")
    lend_compiled_code(package)
    events(300).to_csv(tmp_path / "events.csv", index=False)
    paths = ("--input", "events.csv", "--output", "out", "--model", "fmlp")
    call(python.with_name("fourier-beam"), "run", *paths, *FLAGS, cwd=tmp_path)
    assert_same(Results(tmp_path / "out").predictions, expected)
    assert any(package.rglob("hashing.*.nbi"))


@pytest.mark.parametrize(
    "item",
    [*(getattr(fourier_beam, name) for name in fourier_beam.__all__), ModelBank, ShardDriver],
)
def test_the_examples_in_docstrings_run(item):
    results = doctest.testmod(import_module(item.__module__))
    assert results.attempted
    assert not results.failed


def test_the_torch_back_end_needs_only_torch_and_numpy():
    script = (
        "import sys, fourier_beam.models.mixing.in_torch;"
        "import fourier_beam.models.networks.trainer;"
        "print({'numba', 'apache_beam', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert call(sys.executable, "-c", script) == "set()\n"
