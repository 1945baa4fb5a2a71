import errno
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpupca.errors import InputError, RunError
from gpupca.io.output.atomic import atomic_file, atomic_folder, check_writable

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def tree(folder):
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_text() for p in folder.rglob("*")}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def test_file_appears_only_at_the_end_with_its_parents(tmp_path):
    with atomic_file(tmp_path / "a/b/pca.h5ad") as staged:
        staged.write_text("new")
        assert not (tmp_path / "a").exists()
    assert tree(tmp_path) == {"a": False, "a/b": False, "a/b/pca.h5ad": "new"}


@pytest.mark.parametrize("name", ["old.txt", "new/deeper/file.txt"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_failed_file_changes_nothing(tmp_path, name, error):
    fill(tmp_path, {"old.txt": "old"})
    with pytest.raises(error), atomic_file(tmp_path / name) as staged:
        staged.write_text("half")
        raise error
    assert tree(tmp_path) == {"old.txt": "old"}


@pytest.mark.parametrize("name", [".", "new/deeper"])
def test_failed_folder_changes_nothing(tmp_path, name):
    fill(tmp_path, {"report": "old"})
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / name, lambda names: ["report"]) as staged:
        fill(staged, {"report": "half"})
        raise KeyboardInterrupt
    assert tree(tmp_path) == {"report": "old"}


def test_folder_drops_stale_outputs_and_keeps_other_files(tmp_path):
    fill(tmp_path, {"report": "old", "plot.png": "old", "notes.png": "mine"})
    (tmp_path / "plot.d").mkdir()
    with atomic_folder(tmp_path, lambda names: ["plot.png"]) as staged:
        fill(staged, {"report": "new", "table": "new"})
    assert tree(tmp_path) == {"report": "new", "table": "new", "notes.png": "mine", "plot.d": False}


@pytest.mark.parametrize("moves", range(1, 5))
def test_interrupt_after_any_move_restores_the_earlier_output(tmp_path, monkeypatch, moves):
    earlier = {"report": "old", "plot.png": "old", "notes": "mine"}
    fill(tmp_path, earlier)
    replace, done = Path.replace, []

    def interrupted(source, target):
        done.append(replace(source, target))
        if len(done) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path, lambda names: ["plot.png"]) as staged:
        fill(staged, {"report": "new", "table": "new"})
    assert tree(tmp_path) == earlier


def test_two_runs_into_one_folder_leave_one_whole_output(tmp_path, monkeypatch):
    fill(tmp_path, {"report": "old"})
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda source, target: (time.sleep(0.02), replace(source, target)))

    def write(run):
        with atomic_folder(tmp_path, lambda names: [path.name for path in tmp_path.glob("[!.]*")]) as staged:
            fill(staged, {"report": run, "table": run, f"figure {run}": run})

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "abc"))
    last = (tmp_path / "report").read_text()
    assert tree(tmp_path) == {"report": last, "table": last, f"figure {last}": last}


def test_a_run_that_was_killed_amid_the_exchange_does_not_block_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("gpupca.io.output.atomic._LONGEST_EXCHANGE", 0.1)
    (tmp_path / ".gpupca-exchange").mkdir()
    fill(tmp_path, {".gpupca-exchange/report": "old"})
    with atomic_folder(tmp_path) as staged:
        fill(staged, {"report": "new"})
    assert tree(tmp_path) == {"report": "new"}


def test_a_run_that_was_given_up_for_dead_leaves_the_next_ones_output_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("gpupca.io.output.atomic._LONGEST_EXCHANGE", 0.1)
    replace = Path.replace

    def write(run):
        with atomic_folder(tmp_path) as staged:
            fill(staged, {"report": run, "table": run})

    def stalling(source, target):
        if target == tmp_path / "table":
            monkeypatch.setattr(Path, "replace", replace)
            write("second")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", stalling)
    with pytest.raises(RunError, match="Another run wrote"):
        write("first")
    assert tree(tmp_path) == {"report": "second", "table": "second"}


def test_folder_in_the_way_of_an_output_is_kept(tmp_path):
    (tmp_path / "report").mkdir()
    fill(tmp_path, {"report/notes": "mine"})
    with pytest.raises(InputError, match="not a regular file"), atomic_folder(tmp_path) as staged:
        fill(staged, {"report": "new"})
    assert tree(tmp_path) == {"report": False, "report/notes": "mine"}


@pytest.mark.parametrize(("code", "kind"), [(errno.ENOSPC, RunError), (errno.EACCES, InputError)])
def test_system_errors_name_the_output_and_the_cause(tmp_path, code, kind):
    with pytest.raises(kind, match=f"out: {os.strerror(code)}"), atomic_folder(tmp_path / "out"):
        raise OSError(code, "detail from a library")
    assert tree(tmp_path) == {}


@posix_only
def test_permissions_follow_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        with atomic_folder(tmp_path / "out") as staged:
            fill(staged, {"report": "new"})
    finally:
        os.umask(before)
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("out", "out/report")] == [
        0o750,
        0o640,
    ]


@posix_only
def test_file_is_written_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with atomic_file(tmp_path / "link") as staged:
        staged.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@posix_only
@pytest.mark.parametrize(
    ("name", "folder", "cause"),
    [
        ("file", True, "not a folder"),
        (".", False, "not a regular file"),
        ("pipe", False, "not a regular file"),
        ("file/below", True, "Not a directory"),
        ("x" * 300, False, "too long"),
    ],
)
def test_check_refuses_the_wrong_kind_of_place(tmp_path, name, folder, cause):
    fill(tmp_path, {"file": "mine"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=cause):
        check_writable(tmp_path / name, folder=folder, inputs=[])


def test_check_protects_inputs_and_leaves_no_trace(tmp_path):
    files = {"samples.tsv": "sheet", "counts.tsv": "counts"}
    fill(tmp_path, files)
    sheet, counts = tmp_path / "samples.tsv", tmp_path / "counts.tsv"
    with pytest.raises(InputError, match=r"overwrite the input .*samples\.tsv"):
        check_writable(tmp_path, folder=True, inputs=[counts, sheet], outputs=["samples.tsv"])
    with pytest.raises(InputError, match="overwrite the input"):
        check_writable(tmp_path / "new/../counts.tsv", folder=False, inputs=[counts])
    check_writable(tmp_path, folder=True, inputs=[counts], outputs=["samples.tsv"])
    check_writable(tmp_path / "new/deeper", folder=True, inputs=[counts, sheet])
    assert tree(tmp_path) == files
