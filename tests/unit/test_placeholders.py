import pytest

from rollback_producers.placeholders import fill

VALUES = {"args": {"name": "Ada", "ids": [7, 8], "by_year": {"2024": 1}, "width": 4}}


@pytest.mark.parametrize("missing", [None, "?"])
@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{args[name]!r} {{x}}", "'Ada' {x}"),
        ("{args[ids][1]:>3}", "  8"),
        ("{args[by_year][2024]}", "1"),
        ("{args[by_year].2024}", "1"),
    ],
)
def test_next_steps_and_policy_files_share_a_syntax(template, text, missing):
    assert fill(template, VALUES, missing=missing) == text


@pytest.mark.parametrize("template", ["{args[age]}", "{args[ids][2]}", "{args[width][0]}", "{args[name].upper}"])
def test_what_is_not_there_is_an_error_unless_it_has_a_stand_in(template):
    assert fill(template, VALUES, missing="?") == "?"
    with pytest.raises(LookupError):
        fill(template, VALUES)
