"""Times as people type them."""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rollback_ledger import InvalidInput
from rollback_ledger.searching.asking import read_search

NOW = datetime(2026, 12, 30, 12, tzinfo=UTC).timestamp()


def since(when, zone="Europe/Berlin"):
    moment = read_search(since=when, zone=zone, now=NOW).wanted.since
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}"


READINGS = {
    "2026-12-30 12:00": ["now", " NOW ", "0s"],
    "2026-12-30 11:00": ["an hour ago", "1 hr", "noon"],
    "2026-12-30 10:00": ["2h", "2H", "2 h", "-2h", "now-2h", "2 hours ago", "7200s", timedelta(hours=2)],
    "2026-12-30 10:30": ["90m", "1h30m", "1h 30m", "1.5h", "1 hour and 30 minutes ago", "90min"],
    "2026-12-28 12:00": ["2 days ago", "2d"],
    "2026-12-23 12:00": ["1w", "a week ago"],
    "2026-12-28 23:00": ["yesterday", "Yesterday"],
    "2026-12-29 00:00": ["yesterday UTC"],
    "2026-12-29 23:00": ["today", "midnight"],
    "2026-12-29 13:00": ["yesterday 14:00", "yesterday at 2pm", "2pm yesterday"],
    "2026-12-30 13:00": ["14:00", "2pm", "2 PM", "2:00 p.m.", "today 14:00"],
    "2026-12-30 14:00": ["14:00 UTC", "14:00Z", "14:00 utc", "2pm GMT", "15:00+01:00", "9am -05:00"],
    "2026-12-24 23:00": ["2026-12-25", "25 Dec 2026", "Dec 25", "25/12/2026", "12/25/2026", date(2026, 12, 25)],
    "2026-01-01 23:00": ["2026-01-02", "2026/01/02", "2 Jan 2026", "January 2nd, 2026"],
    "2026-07-01 12:00": ["2026-07-01 14:00", "2026-07-01 14:00 CEST"],
    "2026-12-25 13:00": [
        *("2026-12-25 14:00", "2026-12-25T14:00:00", "25 Dec 2026 2pm", "Fri Dec 25 14:00:00 2026"),
        *("2026-12-25T13:00:00Z", "2026-12-25T13:00:00.250Z", "20261225T130000Z", "Fri, 25 Dec 2026 13:00:00 GMT"),
        *("2026-12-25T15:00+02:00", "2026-12-25T15:00:00+0200", "2026-12-25 15:00 +02", "2026-12-25T08:00-05:00"),
        *("2026-12-25T15:00:00 02:00", "2026-12-25T15:00 0200", "2026-12-25 18:30:00 UTC 05:30"),
        *("2026-12-25 15:00 UTC+2", "2026-12-25 08:00 GMT-5", "2026-12-25 14:00:00 UTC+01:00", "2026-12-25 05:00 PST"),
        *("2026-12-25 18:30 Asia/Kolkata", "2026-12-25 08:00 america/new_york", "2026-12-25 08:00 Etc/GMT+5"),
        datetime(2026, 12, 25, 14),
        datetime(2026, 12, 25, 22, tzinfo=ZoneInfo("Asia/Tokyo")),
    ],
    "2026-10-25 01:30": ["2026-10-25 02:30 CET", "2026-10-25 02:30+01:00"],
}  # fmt: skip


@pytest.mark.parametrize(("typed", "in_utc"), [(one, read) for read, forms in READINGS.items() for one in forms])
def test_a_time_is_read_as_it_was_meant(typed, in_utc):
    assert since(typed) == in_utc


REFUSALS = {
    "day or the month first": ["01/02/2026", "1.2.2026", "01-02-2026 14:00", "01/02/03"],
    "does not name one time zone": ["2026-12-25 14:00 IST", "14:00 CST", "2pm bst"],
    "bare number": ["2", "1400", "1.5", "-3", "1798200000", "20261225"],
    "occurs twice": ["2026-10-25 02:30", datetime(2026, 10, 25, 2, 30)],
    "never occurs": ["2026-03-29 02:30", "2026-03-08 02:30 America/New_York"],
    "minutes or months": ["1M"],
    "not a time zone": ["14:00 Mars/Olympus"],
    "does not name one day": ["monday", "Dec 2026", "2026-12", "friday 14:00"],
    "four digits": ["25 Dec 26"],
    "cannot be read as": ["14:00 Berlin", "111h" * 24 + "!"],
    "cannot be read": ["soon", "1h30", "2 months ago", "2026-02-30", "2026-13-01", "25:00", "in 2h", "2h\0"],
    "between the years": ["1969-12-01", "9999-01-01", "9" * 60 + "d"],
    "more than 14 hours": ["14:00+99:00"],
    "at most 100": ["1h" * 10_000],
    "empty": ["", "  "],
    "negative": [timedelta(hours=-2)],
    "not int": [7200],
}  # fmt: skip


@pytest.mark.parametrize(
    ("typed", "cause"),
    [(one, cause) for cause, forms in REFUSALS.items() for one in forms],
    ids=lambda value: repr(value)[:40],
)
def test_what_is_unclear_is_refused_with_its_cause(typed, cause):
    with pytest.raises(InvalidInput, match=f"^since: .*{cause}"):
        since(typed)


def test_the_answer_says_how_the_times_were_read():
    asked = read_search(labels=["version=7"], since="2h", until="14:00", zone="Europe/Berlin", now=NOW)
    assert asked.reading == (
        "Read since '2h' as 2026-12-30 11:00:00 UTC+01:00 and until '14:00' as 2026-12-30 14:00:00 UTC+01:00 "
        "(in the future), for the zone Europe/Berlin."
    )
    assert asked.in_words == "label version=7, since 2026-12-30 11:00:00 UTC+01:00, until 2026-12-30 14:00:00 UTC+01:00"


def test_bounds_the_wrong_way_round_are_refused():
    with pytest.raises(InvalidInput, match=r"`since` must be earlier than `until`.*'1h' as 2026-12-30 11:00:00 UTC"):
        read_search(since="1h", until="2h", zone="UTC", now=NOW)


def test_with_no_zone_it_is_the_machines_whose_abbreviation_can_be_pasted_back(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "IST-5:30")
            time.tzset()
            assert since("2026-12-25 14:00", None) == since("2026-12-25 14:00:00 IST", None) == "2026-12-25 08:30"
    finally:
        time.tzset()


@pytest.mark.parametrize("zone", ["IST", "", "Europe", "../etc/passwd", "a\0b"])
def test_a_zone_that_is_none_is_refused(zone):
    with pytest.raises(InvalidInput, match="is not a time zone"):
        since("14:00", zone)
