import pytest

from fieldlink._tables import read_rows
from fieldlink.errors import InputError


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("\ufeffa;b\r\n1;2\r\n", {}, [["a", "b"], ["1", "2"]]),
        ("x;y\n1,5;2,5", {"is_header": lambda row: "x" in row}, [["x", "y"], ["1,5", "2,5"]]),
        ("1,5;2,5", {"delimiters": ";,"}, [["1,5", "2,5"]]),
        ('"winter" wheat,1', {"strict": False}, [["winter wheat", "1"]]),
    ],
)
def test_rows_are_split_at_the_detected_delimiter(tmp_path, text, options, expected):
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    assert read_rows(path, **options)[0] == expected


@pytest.mark.parametrize(("data", "message"), [(b"bl\xe9", "not UTF-8"), (b'1,"a', "quotation")])
def test_malformed_text_is_rejected(tmp_path, data, message):
    (path := tmp_path / "table.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_rows(path)
