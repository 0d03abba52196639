"""A save that fails leaves the old file whole, and a bad file gets an error that names the cause."""

import errno
import io
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gradmaker as gm

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and signals")


@pytest.fixture
def path(tmp_path):
    gm.save("old", tmp_path / "run.safetensors")
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failed_save_leaves_only_the_old_file(call, error, path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(os, call, fail)
    with pytest.raises(type(error)) as raised:
        gm.save(gm.ones(9), path)
    assert gm.load(path) == "old" and os.listdir(path.parent) == [path.name]
    assert not error.args or (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(path))


@posix
def test_a_process_killed_while_writing_leaves_the_old_file(path):
    code = """
import resource, signal, sys, gradmaker as gm
save, state = gm.save, gm.ones(1 << 20)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
save(state, sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode < 0
    assert gm.load(path) == "old"
    assert [x.stat().st_size for x in path.parent.glob(".run.safetensors.*.tmp")] == [1 << 20]


@posix
def test_the_data_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda fd: seen.append((os.fstat(fd), gm.load(path))))
    gm.save("new", path)
    assert [(stat.st_ino, stat.st_size, content) for stat, content in seen] == [
        (path.stat().st_ino, path.stat().st_size, "old"),
        (path.parent.stat().st_ino, path.parent.stat().st_size, "new"),
    ]


@posix
def test_permissions_and_links_are_kept(path):
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path.name)
    gm.save("new", link)
    assert link.is_symlink() and gm.load(path) == "new" and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["é 名", "x" * 255])
def test_unusual_names(name, tmp_path):
    gm.save(1, tmp_path / name)
    assert gm.load(tmp_path / name) == 1


@posix
def test_what_is_not_a_regular_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    cases = {
        "": "directory",
        "loop": "symbolic links",
        "pipe": "regular file",
        "missing/file": "No such file",
    }
    for name, message in cases.items():
        for action in (gm.load, lambda path: gm.save(1, path)):
            with pytest.raises(OSError, match=message) as raised:
                action(tmp_path / name)
            assert raised.value.filename == str(tmp_path / name)


def cause(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError) as raised:
        gm.load(path)
    assert str(path) in str(raised.value)
    return str(raised.value).replace(str(path), "")


def test_a_file_cut_anywhere_says_so(path):
    gm.save({"w": gm.ones(4)}, path)
    whole = path.read_bytes()
    assert all("cut short" in cause(path, whole[:length]) for length in range(1, len(whole)))
    assert "bytes added" in cause(path, whole + b"\n")


def written_by(save):
    save(file := io.BytesIO(), np.ones(2))
    return file.getvalue()


def raw(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def one(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"w": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}


def with_tree(tree, version="1"):
    return raw({"__metadata__": {"gradmaker.version": version, "gradmaker.tree": tree}} | one(), b"\0")


BAD_FILES = [
    (b"", "empty"),
    (written_by(np.savez), "zip archive, as torch.save"),
    (written_by(np.save), "np.load"),
    (pickle.dumps({"a": 1}, 2), "pickle"),
    (pickle.dumps({"a": 1}), "pickle"),
    (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
    (b"\n<!DOCTYPE html><html>", "HTML"),
    (b'{"metadata": {}, "weight_map": {}}', "JSON"),
    (b"Entry not found", "it begins b'Entry not found'"),
    (bytes(100), "not a safetensors file"),
    ((1 << 40).to_bytes(8, "little") + b'{"a"', "limit of 100,000,000"),
    (raw(one(shape=[1 << 40]), b"\0"), "damaged"),
    (raw(one(offsets=(1, 2)), b"\0\0"), "damaged"),
    (raw(one(shape=[1] * 99), b"\0"), "'w' has a shape"),
    (raw(one(shape=[0, 1 << 63], offsets=(0, 0))), "'w' has a shape"),
    (raw(one("F8_E4M3"), b"\0"), "'w' has the dtype F8_E4M3"),
    (with_tree("anything", "2"), "newer format version 2"),
    (with_tree("1", "one"), "version is 'one'"),
    (with_tree("["), "not JSON"),
    (with_tree('["list",' * 101 + "1" + "]" * 101), "more than 100 levels"),
    (with_tree("[" * 10**6), "more than 100 levels"),
    (with_tree("1"), "no place for the tensor 'w'"),
    (with_tree('["tensor","v"]'), "'v' is missing"),
    (with_tree('["list",["array","w"],["array","w"]]'), "used twice"),
    (with_tree('["scalar","w"]'), "has shape"),
    (with_tree('["tensor","w","complex128"]'), "pairs"),
    *((with_tree(f'["dict",{x}]'), "distinct keys") for x in ("1", "1,1,1,2", '["list"],1')),
    *((with_tree(x), "no value") for x in ("[]", "{}", "[[]]", '["list",["same",0]]', '["complex",1.0,"a"]')),
    (with_tree('["int","z"]'), "hexadecimal"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=[message for _, message in BAD_FILES])
def test_a_bad_file_is_named_with_its_cause(content, message, path):
    assert message in cause(path, content)


def test_a_header_whose_length_looks_like_another_format_loads(path):
    for length in (ord("<"), ord("{"), 0x0280, 0x8B1F):
        header = json.dumps(one(), separators=(",", ":")).encode().ljust(length)
        path.write_bytes(length.to_bytes(8, "little") + header + b"\7")
        assert gm.load(path)["w"].tolist() == [7]
