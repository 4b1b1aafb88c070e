"""Files and folders as streams: what arrives, and what a stream cannot do."""

import errno
import hashlib
import json
import os

import pytest

from treadle_host import TreadleError
from treadle_host.multicast import files


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    (folder / "shards/empty").mkdir(parents=True)
    (folder / "shards/0.bin").write_bytes(os.urandom(2 * files.CHUNK_BYTES + 1))
    (folder / os.fsdecode(b"odd \xff\n name")).touch()
    (folder / "link").symlink_to("shards/0.bin")
    return folder


def unpack(folder, messages):
    with files.Unpacker(folder) as unpacker:
        return [unpacker.take(message) for message in messages][-1]


def stream(path):
    return list(files.pack(files.survey(path)))


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def one_file(parts, mode=0o644):
    header = files.FILE + json.dumps([parts, 1, mode, 0]).encode()
    return [header, files.BYTES + b"x", files.DIGEST + hashlib.sha256(b"x").digest(), files.END]


def test_a_folder_arrives_whole_and_only_at_the_end(model, inbox):
    with files.Unpacker(inbox) as unpacker:
        for message in stream(model):
            assert not (inbox / "model").exists()
            unpacker.take(message)
    assert contents(inbox / "model") == contents(model)
    assert [path.name for path in inbox.iterdir()] == ["model"]


def test_a_push_replaces_its_own_files_and_keeps_the_others(model, inbox):
    (inbox / "model/shards").mkdir(parents=True)
    (inbox / "model/shards/0.bin").write_text("old")
    (inbox / "model/notes").write_text("mine")
    assert unpack(inbox, stream(model))
    assert contents(model).items() < contents(inbox / "model").items()
    assert (inbox / "model/notes").read_text() == "mine"


def test_a_damaged_or_broken_off_stream_leaves_the_old_file(model, inbox):
    (inbox / "0.bin").write_text("old")
    messages = stream(model / "shards/0.bin")
    assert not unpack(inbox, messages[:2])
    messages[1] = files.BYTES + bytes(files.CHUNK_BYTES)
    with pytest.raises(TreadleError, match=r"SHA-256 of 0\.bin"):
        unpack(inbox, messages)
    assert list(contents(inbox).values()) == [b"old"]


@pytest.mark.parametrize("parts", [["..", "x"], ["../x"], ["."], [""], [], "x", [1], ["a\0"]])
def test_a_path_cannot_leave_the_folder(tmp_path, inbox, parts):
    for messages in (one_file(parts), one_file([str(tmp_path / "x")])):
        with pytest.raises(TreadleError, match="refused the path"):
            unpack(inbox, messages)
    assert list(tmp_path.rglob("*")) == [inbox]


def test_nothing_is_written_through_a_link_in_the_folder(tmp_path, model, inbox):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "x").write_text("theirs")
    (inbox / "model").symlink_to(outside)
    (inbox / "x").symlink_to(outside / "x")
    with pytest.raises(TreadleError, match="a file or a link"):
        unpack(inbox, stream(model))
    assert unpack(inbox, one_file(["x"]))
    assert list(contents(outside).values()) == [b"theirs"]


def test_a_sweep_removes_a_killed_receivers_files_and_spares_a_live_ones(inbox):
    (inbox / ".treadle-incoming-killed/model").mkdir(parents=True)
    *start, end = one_file(["x"])
    with files.Unpacker(inbox) as unpacker:
        for message in start:
            unpacker.take(message)
        files.sweep(inbox)
        unpacker.take(end)
    assert list(contents(inbox).values()) == [b"x"]


def test_a_program_stays_executable_but_loses_its_set_id_bits(inbox):
    unpack(inbox, one_file(["x"], mode=0o6700))
    assert (inbox / "x").stat().st_mode & 0o7777 == 0o700


@pytest.mark.parametrize("message", [b"", b"?", b"F{", b"F[1]", files.BYTES + b"x", files.END])
def test_a_malformed_stream_is_refused(inbox, message):
    with pytest.raises(TreadleError, match="malformed"):
        unpack(inbox, [message])


def test_a_full_disk_is_named_before_any_bytes_come(inbox, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    with pytest.raises(TreadleError, match="inbox/x: No space left on device"):
        unpack(inbox, one_file(["x"])[:1])
    assert not contents(inbox)


def test_a_file_that_changes_under_way_is_not_sent_as_whole(model):
    messages = files.pack(files.survey(model / "shards/0.bin"))
    next(messages)
    (model / "shards/0.bin").write_bytes(b"shorter")
    with pytest.raises(TreadleError, match="changed while"):
        list(messages)


def test_what_cannot_be_sent_is_named_before_anything_is(model):
    with pytest.raises(TreadleError, match="absent: No such file"):
        files.survey(model / "absent")
    os.mkfifo(model / "pipe")
    with pytest.raises(TreadleError, match="neither a file nor a folder"):
        files.survey(model)
    (model / "loop").symlink_to(".")
    with pytest.raises(TreadleError, match="a folder that contains it"):
        files.survey(model)
