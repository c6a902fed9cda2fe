import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollback_ledger.user_files.text import decode_text, parse_toml
from tests.support.encodings import SAVED_AS

WESTERN = bytes(range(128, 256)).decode("cp1252", errors="ignore")


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_no_guess_changes_an_empty_file_or_a_single_accented_letter(mark, encoding):
    forms = ["{}", "a{}", 'app = "caf{}"\n', "# coding: cp1252\n{}", "plain\n" * 500 + "{}"]
    for text in ["", "a", "+/v8", *(form.format(letter) for form in forms for letter in WESTERN)]:
        assert decode_text((mark + text).encode(encoding)) == text


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")).filter(lambda text: not text.startswith("\0"))
)
def test_any_unicode_text_comes_back_as_it_was(text):
    for mark, encoding in SAVED_AS:
        if encoding != "cp1252":
            assert decode_text((mark + text).encode(encoding)) == text


def test_one_byte_that_is_not_utf8_makes_the_whole_file_cp1252():
    assert decode_text("“CAFÉ”".encode("cp1252")) == "“CAFÉ”"


def test_toml_may_have_any_kind_of_line_end():
    assert parse_toml(b"a = 1\r\nb = 2\rc = 3\n") == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("content", [b"a\x81b", "cut".encode("utf-16")[:-1], b"\x1f\x8b\x08\0"])
def test_what_is_not_text_is_refused(content):
    with pytest.raises(UnicodeError, match="Save it as UTF-8"):
        decode_text(content)
