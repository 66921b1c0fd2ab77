import pytest

from featurestore.errors import UsageError
from qc.ratings import read_ratings


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "ratings.tsv").write_bytes(text.encode())
        ratings = read_ratings(tmp_path / "ratings.tsv", ["sub-01", "sub-02"])
        return {(scan, stream): (rating, note) for scan, stream, rating, note in ratings.to_numpy()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "scan_id\tstream\trating\tnote\nsub-01\tvbm\tfail\tblur\n",
        "\ufeffMine\r\n\r\nScan ID;Rating;Stream;Comment\r\nSUB-01; Bad ;VBM;blur\r\nsub-02;;;\r\n;;;\r\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == {("sub-01", "vbm"): ("fail", "blur")}


def test_a_stream_of_its_own_wins_over_the_whole_scan(read):
    ratings = read("scan_id,stream,rating\nsub-01,surface,fail\nsub-01,,pass\n")
    assert [rating for rating, _ in ratings.values()] == ["pass", "pass", "fail"]


def test_no_file_and_no_rows_mean_no_ratings(read, tmp_path):
    assert read_ratings(tmp_path / "absent.tsv", ["sub-01"]).empty
    assert read("scan_id\tstream\trating\tnote\n") == {}


def test_an_unknown_scan_is_named_in_a_warning(read, caplog):
    assert read("scan_id,rating\nsub-03,fail\n") == {}
    assert "Line 2" in caplog.text and "sub-03" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan_id,rating\nsub-01,1\n", "Line 2 .* rating '1'. Write pass or fail"),
        ("scan_id,stream,rating\nsub-01,surfaces,fail\n", "Did you mean 'surface'"),
        ("scan_id,rating\nsub-01,pass\nsub-01,fail\n", "Line 3 .* earlier line"),
        ("scan_id,verdict\nsub-01,pass\n", "no column 'rating'"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)
