import pytest

from scripts.generate_reference import DOCS_DIRECTORY, PAGES


@pytest.mark.parametrize("file_name", PAGES)
def test_generated_page_is_current(file_name):
    actual = (DOCS_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert actual == PAGES[file_name](), "Run python scripts/generate_reference.py"
