"""The C build cache."""

import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import check_output

import pytest

from treadle_core.cbuild import BuildError, build_library, cache_dir, open_library

HEADER = """#pragma once
#include <stdint.h>
#define ANSWER {answer} /* kept for cffi */
uint32_t answer(void);
#ifndef CFFI
static inline uint32_t hidden(void) {{ return ANSWER; }}
#endif /* CFFI */
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "answer.h").write_text(HEADER.format(answer=42))
    path = tmp_path / "answer.c"
    path.write_text('#include "answer.h"\nuint32_t answer(void) { return hidden(); }\n')
    return path


def test_a_library_opens_from_its_plain_header(source):
    _, lib = open_library(build_library("answer", [source]), source.with_suffix(".h"))
    assert (lib.answer(), lib.ANSWER) == (42, 42)


def test_concurrent_builds_give_one_library(source):
    def build(_):
        library = build_library("answer", [source])
        return library, library.stat().st_ino

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(build, range(6)))) == 1


def test_an_edited_header_or_flag_gives_a_new_library(source, monkeypatch):
    first = build_library("answer", [source])
    source.with_suffix(".h").write_text(HEADER.format(answer=43))
    second = build_library("answer", [source])
    monkeypatch.setenv("TREADLE_CFLAGS", "-O1")
    assert len({first, second, build_library("answer", [source])}) == 3


def test_the_cache_is_private(source):
    cache_dir().chmod(0o777)
    assert cache_dir().stat().st_mode & 0o777 == 0o700


def test_a_compile_error_quotes_the_compiler(source):
    with pytest.raises(BuildError, match="no_such_name"):
        build_library("bad", [], generated={"bad.c": "int f(void) { return no_such_name; }"})


def test_a_missing_system_header_names_its_package(source):
    headers = {"stdio.h": "libc6-dev", "absent.h": "libabsent-dev"}
    with pytest.raises(BuildError, match=r"apt install libabsent-dev$"):
        build_library("answer", [source], system_headers=headers)


def test_a_missing_compiler_says_how_to_get_one(source, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(BuildError, match="apt install gcc"):
        build_library("answer", [source])


def test_a_later_process_gets_declarations_without_parsing_them(source):
    script = (
        "import sys; from treadle_core.cbuild import declared\n"
        "print(declared('struct pair { int a, b; };').sizeof('struct pair'))\n"
        "print('pycparser' in sys.modules)"
    )
    runs = [check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]
    assert runs == [["8", "True"], ["8", "False"]]
