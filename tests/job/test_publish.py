from pathlib import Path

import pytest

from nl_spark.cli.failures import SetupError
from nl_spark.cli.locations import default_file_system, locate
from nl_spark.cli.publish import Folder, publishing
from nl_spark.errors import InputError


def local(path):
    return locate(str(path), "file:///")


def publish(output, text, inputs=(), meanwhile=lambda: None):
    with publishing(local(output), map(local, inputs)) as staging:
        Path(staging.path, "nodes").mkdir()
        Path(staging.path, "nodes", f"{text}.parquet").write_text(text)
        meanwhile()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_new_output_replaces_the_old_one_and_leaves_nothing_else(tmp_path):
    output = tmp_path / "new" / "out"
    publish(output, "old")
    publish(output, "new")
    assert [path.name for path in (output / "nodes").iterdir()] == ["new.parquet"]
    assert list(output.parent.iterdir()) == [output]


def test_a_failed_job_changes_nothing(tmp_path):
    publish(tmp_path / "out", "old")
    before = snapshot(tmp_path)
    with pytest.raises(ZeroDivisionError):
        publish(tmp_path / "out", "new", meanwhile=lambda: 1 / 0)
    assert snapshot(tmp_path) == before


def test_a_failed_swap_puts_the_old_output_back(tmp_path, monkeypatch):
    publish(tmp_path / "out", "old")
    before = snapshot(tmp_path)
    move_to = Folder.move_to

    def fail_for_staging(folder, other):
        if "staging" in folder.path.name:
            raise OSError("the disk is gone")
        move_to(folder, other)

    monkeypatch.setattr(Folder, "move_to", fail_for_staging)
    with pytest.raises(OSError, match="disk is gone"):
        publish(tmp_path / "out", "new")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("earlier_output", [False, True])
@pytest.mark.parametrize("name", ["summary.json", "nodes/mine.parquet"])
def test_other_files_are_never_replaced(tmp_path, write, earlier_output, name):
    if earlier_output:
        publish(tmp_path / "out", "old")
    write(f"out/{name}", "mine")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="did not write"):
        publish(tmp_path / "out", "new")
    assert snapshot(tmp_path) == before


def test_a_file_that_arrives_during_the_job_is_kept(tmp_path, write):
    with pytest.raises(InputError, match=r"notes\.txt"):
        publish(tmp_path / "out", "new", meanwhile=lambda: write("out/notes.txt", "mine"))
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


def test_an_output_that_holds_the_input_is_refused_even_through_a_link(tmp_path):
    publish(tmp_path / "out", "old")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with pytest.raises(InputError, match="holds the input"):
        publish(tmp_path / "link", "new", inputs=[tmp_path / "out" / "nodes"])


def test_an_output_that_cannot_be_a_new_folder_is_refused(tmp_path, write, monkeypatch):
    file = write("file", "mine")
    monkeypatch.chdir(tmp_path)
    for output, cause in [(file, "is a file"), (file / "out", "cannot write"), (".", "inside it")]:
        with pytest.raises(InputError, match=cause):
            publish(output, "new")
    assert snapshot(tmp_path) == {file: b"mine"}


def test_nothing_is_published_if_spark_wrote_to_another_machine(tmp_path):
    with pytest.raises(SetupError, match="not visible"), publishing(local(tmp_path / "out"), []):
        pass
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize(
    ("text", "default", "uri"),
    [
        ("/data/a b%20", "file:///", "file:///data/a b%20"),
        ("file:/data/./out/", "other://name:1", "file:///data/out"),
        ("/data/out", "other://name:1", "other://name:1/data/out"),
    ],
)
def test_a_plain_path_is_on_sparks_default_file_system(text, default, uri):
    assert locate(text, default).uri == uri


def test_paths_that_could_go_astray_are_refused():
    with pytest.raises(InputError, match="absolute path"):
        locate("out", "other://name:1")
    with pytest.raises(InputError, match="renaming a folder"):
        locate("other://name/out", "file:///").renamable()


def test_spark_reports_its_default_file_system(either_spark):
    assert default_file_system(either_spark) == "file:///"
