"""Compile C into shared libraries once, keep them in a private cache, and open them with cffi.

A library's name in the cache is a digest of all the build's inputs, so nothing is ever stale
and nothing is ever overwritten. `CC` chooses the compiler and `TREADLE_CFLAGS` adds flags.
"""

import fcntl
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import cffi

from treadle_core.errors import TreadleError

BASE_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-Wall", "-Wextra")


class BuildError(TreadleError):
    """C could not be compiled."""


def build_library(
    name: str,
    sources: Sequence[Path],
    *,
    generated: Mapping[str, str] = MappingProxyType({}),
    include_dirs: Sequence[Path] = (),
    flags: Sequence[str] = (),
    system_headers: Mapping[str, str] = MappingProxyType({}),
) -> Path:
    """Return the shared library built from `sources`, compiling it only if the cache lacks it.

    `generated` maps file names to C text: its `.c` files are compiled, its `.h` files can be
    included, and all are kept beside the library. `flags` come last, so they may name libraries.
    `system_headers` maps headers to their Debian packages, for the error if one is missing.
    """
    home = cache_dir() / f"{name}-{build_digest(sources, generated, include_dirs, flags)}"
    library = home / f"lib{name}.so"
    if library.exists():
        return library
    if missing := [package for header, package in system_headers.items() if not has_header(header)]:
        raise BuildError(
            f"compiling {library.name} needs headers that are not installed; "
            f"on Debian or Ubuntu: sudo apt install {' '.join(missing)}"
        )
    home.mkdir(exist_ok=True)
    with _locked(home / "lock"):
        if not library.exists():
            for file_name, text in generated.items():
                (home / file_name).write_text(text)
            units = [*sources, *(home / file for file in generated if file.endswith(".c"))]
            includes = [home, *_search_path(sources, include_dirs)]
            _compile(library, units, includes, flags)
    return library


def build_digest(
    sources: Sequence[Path],
    generated: Mapping[str, str] = MappingProxyType({}),
    include_dirs: Sequence[Path] = (),
    flags: Sequence[str] = (),
) -> str:
    """Digest the sources, every header near them, the compiler, the flags and the processor."""
    compiler = find_compiler()
    all_flags = [*BASE_FLAGS, *flags, *_user_flags()]
    binary = Path(compiler[0]).resolve().stat()
    facts = [*compiler, *all_flags, platform.machine(), f"{binary.st_size} {binary.st_mtime_ns}"]
    if any(flag.endswith("=native") for flag in all_flags):
        facts.append(_processor())
    headers = [h for d in _search_path(sources, include_dirs) for h in sorted(d.glob("*.h"))]
    for path, text in _with_includes([*sources, *headers]):
        facts += [path.name, text]
    for item in sorted(generated.items()):
        facts += item
    return hashlib.sha256("\0".join(facts).encode()).hexdigest()[:24]


def open_library(library: Path, *headers: Path) -> tuple[Any, Any]:
    """Return cffi's `(ffi, lib)` for a library whose interface `headers` declare, in order.

    cffi has no preprocessor: `#define NAME integer` is kept, other directives are dropped, and so
    is everything between `#ifndef CFFI` and its `#endif /* CFFI */`. Libraries opened with the
    same headers share one `ffi`, and so their types.
    """
    ffi = declarations(*headers)
    return ffi, ffi.dlopen(str(library))


@functools.cache
def declarations(*headers: Path) -> Any:
    """Return the `ffi` that `open_library` uses for these headers."""
    text = "\n".join(header.read_text() for header in headers)
    text = re.sub(r"(?ms)^#ifndef CFFI$.*?^#endif /\* CFFI \*/$", "", text)
    text = re.sub(r"(?m)^\s*#(?!define\s+\w+\s+-?\d\w*\s*(/[*/].*)?$)(.*\\\n)*.*$", "", text)
    return declared(text)


def declared(text: str) -> Any:
    """Return a new `ffi` for these C declarations. They are parsed once, and kept in the cache."""
    key = hashlib.sha256(f"{cffi.__version__} {text}".encode()).hexdigest()[:24]
    module = cache_dir() / f"declarations-{key}.py"
    if not module.exists():
        _write_declarations(text, module)
    exec(module.read_text(), names := dict[str, Any]())
    return names["ffi"]


def _write_declarations(text: str, module: Path) -> None:
    from cffi.recompiler import make_py_source  # which, unlike emit_python_code, prints nothing

    ffi = cffi.FFI()
    ffi.cdef(text)
    with tempfile.TemporaryDirectory(dir=module.parent) as scratch:
        draft = Path(scratch) / module.name
        make_py_source(ffi, "declarations", str(draft))
        draft.replace(module)


def cache_dir() -> Path:
    """Return Treadle's cache. Code is loaded from it, so only its owner may write there."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(f"cannot create {path}: {error.strerror}; set XDG_CACHE_HOME") from None
    status = path.stat()
    if status.st_uid != os.geteuid():
        raise BuildError(f"{path} belongs to another user; set XDG_CACHE_HOME to a path of yours")
    if status.st_mode & 0o077:
        path.chmod(0o700)
    return path


def find_compiler() -> list[str]:
    """Return the command that runs the C compiler."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    if chosen:
        raise BuildError(f"CC names {chosen[0]}, which is not installed")
    raise BuildError("no C compiler found; on Debian or Ubuntu: sudo apt install gcc libc6-dev")


def has_header(name: str) -> bool:
    """Tell whether the C compiler finds `#include <name>`."""
    return _run_compiler(["-E", "-include", name, "-xc", os.devnull]).returncode == 0


def _run_compiler(arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
    command = [*find_compiler(), *BASE_FLAGS, *arguments, *_user_flags()]
    # A sanitizer's runtime, preloaded for the library's sake, must not enter the compiler.
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def _compile(
    library: Path, units: Iterable[Path], includes: Iterable[Path], flags: Sequence[str]
) -> None:
    # Readers take no lock, so the library is renamed into place only when it is complete.
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        output = Path(scratch) / library.name
        search = [f"-I{path}" for path in includes]
        result = _run_compiler([*search, *map(str, units), "-o", str(output), *flags])
        if result.returncode:
            raise BuildError(f"compiling {library.name} failed:\n{result.stderr[:4000].strip()}")
        output.replace(library)


def _with_includes(paths: list[Path]) -> Iterator[tuple[Path, str]]:
    """Yield these files' texts, and those of the files that they include by a relative name."""
    seen = {path.resolve() for path in paths}
    for path in paths:  # it grows
        yield path, (text := path.read_text())
        for name in re.findall(r'(?m)^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', text):
            if (included := path.parent / name).is_file() and included.resolve() not in seen:
                seen.add(included.resolve())
                paths.append(included)


def _search_path(sources: Sequence[Path], include_dirs: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys([*(source.parent for source in sources), *include_dirs]))


def _user_flags() -> list[str]:
    return shlex.split(os.environ.get("TREADLE_CFLAGS", ""))


@functools.cache
def _processor() -> str:
    with Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
