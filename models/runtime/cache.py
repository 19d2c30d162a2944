"""Numba's cache on the disk, made to follow all the source that compiled code is built from."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

# `from MODULE import NAMES` at the top level, which is how this package imports its own modules.
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class SourceCache(FunctionCache):
    """Numba watches only the file that defines a function.

    But compiled code has helpers and constants of other files built into it. After an edit or an
    upgrade that changed only those, Numba would go on running the old code. So this cache also
    watches the modules of the same package that the file imports, directly or through others.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        path = Path(function.__code__.co_filename)
        if path.is_file():  # In a zip file it is not, and Numba watches that whole file.
            self._cache_file._source_stamp = _digest_with_imports(path, function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """An index names classes, which Numba imports before it sees that the index is too old."""
        try:
            return super().load_overload(signature, context)
        except (ImportError, AttributeError):
            self.flush()
            return None


@functools.cache
def _digest_with_imports(path: Path, module: str) -> bytes:
    package, *inner_names = module.split(".")
    root = path.parents[max(len(inner_names) - 1, 0)]
    paths = [path]
    for importer in paths:  # The list grows as it is walked.
        paths += [new for new in _imported(importer, package, root) if new not in paths]
    digest = hashlib.sha256()
    for source in paths:
        digest.update(_source(source).encode())
    return digest.digest()


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _imported(path: Path, package: str, root: Path) -> list[Path]:
    """The files of the package, whose folder is `root`, that a file imports."""
    files = []
    for module in _imported_names(_source(path)):
        first, *inner_names = module.split(".")
        if first == package and inner_names:
            stem = root.joinpath(*inner_names)
            files += [stem.with_suffix(".py"), stem / "__init__.py"]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def _imported_names(source: str) -> Iterator[str]:
    """Each module that is imported from, and each name under it, which may be a module too."""
    for module, names in _IMPORT.findall(source):
        yield module
        for name in re.findall(r"\b[a-z_]\w*", names):
            yield f"{module}.{name}"
