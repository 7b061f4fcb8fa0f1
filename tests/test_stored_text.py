import pytest

from tftexp import files
from tftexp.runner.sweep.tracking.metrics_file import MetricsFile, read_points
from tftexp.text import as_text


def test_only_formulas_get_an_apostrophe():
    assert [as_text(text) for text in ("=1+1", "\t=A1", "@x", "-a", "+1-2")] == [
        "'=1+1",
        "'\t=A1",
        "'@x",
        "'-a",
        "'+1-2",
    ]
    assert all(as_text(value) == value for value in ("-", "-1.5", "+3e2", "a=b", -2, None))


@pytest.mark.parametrize("folder", [False, True])
def test_a_failed_write_leaves_the_old_content_and_no_scratch(tmp_path, folder):
    def write(text, fail):
        with files.atomic(tmp_path / "x") as scratch:
            if folder:
                scratch.mkdir()
            (scratch / "part" if folder else scratch).write_text(text)
            if fail:
                raise OSError("full")

    write("oldest", fail=False)
    write("old", fail=False)
    with pytest.raises(OSError, match="full"):
        write("new", fail=True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old"]


def test_curves_drop_a_torn_line_and_a_repeated_point(tmp_path):
    MetricsFile(tmp_path).add({"loss": 1.0}, step=0)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('["loss", 1, 0.')
    curves = MetricsFile(tmp_path)
    curves.add({"loss": 1.0}, step=0)
    curves.add({"loss": 9.0}, step=0)
    curves.add({"loss": 0.5}, step=1)
    assert [point[:3] for point in read_points(tmp_path)] == [("loss", 0, 1.0), ("loss", 0, 9.0), ("loss", 1, 0.5)]
