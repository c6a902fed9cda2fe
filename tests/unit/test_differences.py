"""What a case shows of the states before the action, after it and as read."""

from rollback_processors.differences import values_of, was_never_seen
from rollback_schemas import events
from tests.support.story import EXTERNAL, Story


def conflict(before, after, read, **intent):
    story = Story()
    story.step(EXTERNAL, None, terms={"settle": 0}, method="snapshot", prior="reversed", before=before, **intent)
    story.finish(1, seen="applied", expected=(after,))
    story.fail()
    reading = events.Reading(seen="changed", value=None if read is ... else (read,))
    report = events.UndoReported(step=1, command=story.command(1), outcome="skipped", before=reading)
    assert story.when(report) == ["conflict 1"]
    step = story.state.steps[1]
    assert not was_never_seen(step)
    return values_of(step, step.case)


def rows(*states, **intent):
    return [(row.path, row.before, row.after, row.read) for row in conflict(*states, **intent).differences]


def test_nested_fields_are_named_and_someone_elses_change_comes_first():
    def state(level, owner):
        return {"level": level, "same": [1], "people": {"owner": owner}}

    assert rows(state(1, "ana"), state(2, "ana"), state(2, "Zoë")) == [
        ("people.owner", '"ana"', '"ana"', '"Zoë"'),
        ("level", "1", "2", "2"),
    ]


def test_lists_of_one_length_are_compared_by_item_and_others_whole():
    assert rows([{"n": 1}, 0], [{"n": 2}, 0], [{"n": 3}, 0]) == [("0.n", "1", "2", "3")]
    assert rows({"a": [1]}, {"a": [1, 2]}, {"a": []}) == [("a", "[1]", "[1, 2]", "[]")]


def test_an_absent_key_is_neither_null_nor_a_text_that_says_so():
    assert rows({}, {"a": None}, {"a": "(absent)"}) == [("a", "(absent)", "null", '"(absent)"')]


def test_what_the_action_created_is_still_compared_field_by_field():
    after = {"body": "x" * 500, "owner": "ana"}
    assert rows(None, after, after | {"owner": "ben"})[0] == ("owner", "(absent)", '"ana"', '"ben"')
    assert rows({"n": 1}, {"n": 1, "new": {"a": 1}}, {"n": 2, "new": {"a": 1}})[1][:2] == ("new", "(absent)")


def test_values_of_different_kinds_are_shown_whole():
    assert rows({"a": 1}, [1], "gone") == [("", '{"a": 1}', "[1]", '"gone"')]


def test_long_texts_are_shown_at_both_places_where_they_part():
    def text(early, late):
        return f"{'a' * 1000}{early}{'b' * 5000}{late}{'c' * 1000}"

    [(_, before, after, read)] = rows(text("OLD", "OURS"), text("NEW", "OURS"), text("NEW", "THEIRS"))
    assert "OLD" in before and "NEW" in after and "OURS" in after and "THEIRS" in read
    assert all(len(shown) < 210 and shown[0] == shown[-1] == "…" for shown in (before, after, read))


def test_a_short_text_beside_long_ones_stays_whole():
    [(_, before, after, read)] = rows("short", "x" * 900, "x" * 900 + " and more")
    assert (before, after[-3:], read[-11:]) == ('"short"', 'xx"', 'x and more"')


def test_a_list_that_is_cut_short_keeps_what_caused_the_conflict():
    before, after = ({f"k{n}": value for n in range(50)} for value in (0, 1))
    values = conflict(before, after, after | {"k49": 2})
    assert (len(values.differences), values.differences[0].path, values.more_differences) == (20, "k49", 30)
    assert values.lines[-1] == "and 30 more differences"


def test_ignored_fields_are_in_the_values_and_not_among_the_differences():
    states = [{"n": n, "items": [{"etag": n}]} for n in range(3)]
    assert rows(*states, ignore=("items.etag",)) == [("n", "0", "1", "2")]
    assert conflict(*states, ignore=("items.etag",)).read == states[2]


def test_a_read_that_was_not_recorded_is_unknown():
    values = conflict({"n": 1}, {"n": 2}, ...)
    assert (values.unknown, values.lines) == (["read"], ["n: before 1, after 2, read (unknown)"])
