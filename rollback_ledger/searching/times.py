"""Reads times as people type them. What could mean two times is refused, since a bulk rollback may go by it."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from dateutil import parser

from rollback_schemas.errors import InvalidInput

When = str | datetime | date | timedelta
Zone = tzinfo | None
"""`None` is this machine's."""

LONGEST_TIME = 100
_FORMS = "Write it like 2h, 90m, yesterday, 14:00, 2026-12-25 14:00 or 2026-12-25T14:00+01:00."
_LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3_600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = r"([0-9]++(?:\.[0-9]++)?|\.[0-9]++|an?(?= ))\s*([a-z]++)"
_DURATION = re.compile(rf"(?i)(?:(?:now\s*)?-\s*)?(?P<amounts>(?:{_AMOUNT}(?:,? and |,? ?))+?)(?:ago)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}
_NAMED_HOURS = {"noon": "12:00", "midnight": "00:00"}

_OFFSET = r"(?P<sign>[-+ ])(?P<hours>[0-9]{1,2}?)(?::?(?P<minutes>[0-5][0-9]))?"
_CLOCK = r"[0-9]:[0-9]{2}(?:[.,][0-9]+)?"
_ENDS_IN_AN_OFFSET = (
    re.compile(rf"(?i)(?P<rest>.*?) ?(?:UTC|GMT){_OFFSET.replace('+ ]', '+]')}"),
    re.compile(rf"(?i)(?P<rest>.*(?:{_CLOCK}|[0-9] ?[ap]m|[0-9]T[0-9]+)) ?{_OFFSET.replace('+ ]', '+]')}"),
    # A URL turns + into a space.
    re.compile(rf"(?i)(?P<rest>[0-9]{{4}}-[0-9-]+[T ][0-9:]*{_CLOCK}(?: UTC| GMT)?){_OFFSET}"),
)
_ENDS_IN_A_NAME = re.compile(r"(?P<rest>.*?) ?(?P<name>[A-Za-z]+)")
_ABBREVIATIONS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "KST": 9,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AEST": 10,
    "AEDT": 11,
}
"""In hours. IST, CST and BST are missing since each has several common meanings."""
_WORDS = parser.parserinfo()


def read_zone(name: str) -> tzinfo:
    name = name.strip()
    if name.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if found := re.fullmatch(rf"(?i)(?:UTC|GMT)?{_OFFSET}", name):
        return _offset(found)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
    raise InvalidInput(f"{name[:LONGEST_TIME]!r} is not a time zone. Use a name such as Europe/Berlin, or +01:00.")


def read_time(when: When, zone: Zone, now: float) -> float:
    """A duration is that long ago, and a day is its start. `zone` is for a time that names none."""
    try:
        moment = _read(when, zone, now)
    except (OverflowError, OSError, ValueError) as error:
        if isinstance(error, InvalidInput):
            raise
        moment = -1
    if not 0 <= moment <= _LAST_TIME:
        raise InvalidInput(f"{str(when)!r} does not lie between the years 1970 and 9000.")
    return moment


def time_in_words(moment: float, zone: Zone) -> str:
    """Such as `2026-12-25 14:00:00 UTC+01:00`, which `read_time` reads back."""
    local = datetime.fromtimestamp(moment, UTC).astimezone(zone)
    return f"{local:%Y-%m-%d %H:%M:%S} {timezone(local.utcoffset() or timedelta())}"


def _read(when: When, zone: Zone, now: float) -> float:
    match when:
        case timedelta() if when < timedelta():
            raise InvalidInput("A timedelta says how long ago, so it cannot be negative.")
        case timedelta():
            return now - when.total_seconds()
        case datetime():
            return _on_the_clock(when, zone) if when.utcoffset() is None else when.timestamp()
        case date():
            return datetime.combine(when, time(), zone).timestamp()
        case str() if len(when) > LONGEST_TIME:
            raise InvalidInput(f"A time has at most {LONGEST_TIME} characters. {_FORMS}")
        case str():
            return _read_text(" ".join(when.split()), zone, now)
    raise InvalidInput(f"It takes text, a datetime, a date or a timedelta, not {type(when).__name__}.")


def _read_text(text: str, zone: Zone, now: float) -> float:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"[-+]?[\d.,]+", text) and text.count(".") < 2:
        raise InvalidInput(f"{text!r} is a bare number, which could be an hour, a date or a duration. {_FORMS}")
    if (seconds := _seconds_in(text)) is not None:
        return now - seconds
    rest, zone, abbreviation = _without_zone(text, zone)
    read = _day_and_time(rest, text, datetime.fromtimestamp(now, zone).date())
    if abbreviation is not None:
        return _by_abbreviation(
            read if isinstance(read, datetime) else datetime.combine(read, time()), abbreviation, zone
        )
    return _read(read, zone, now)


def _seconds_in(text: str) -> float | None:
    found = _DURATION.fullmatch(text)
    amounts = re.findall(_AMOUNT, found["amounts"], re.IGNORECASE) if found else []
    if any(unit == "M" for _, unit in amounts):
        raise InvalidInput(f"{text!r} could mean minutes or months. Write m for minutes, or count days, as in 30d.")
    if not amounts or any(unit.lower() not in _UNITS for _, unit in amounts):
        return None
    return sum((1 if count.isalpha() else float(count)) * _UNITS[unit.lower()] for count, unit in amounts)


def _without_zone(text: str, zone: Zone) -> tuple[str, Zone, str | None]:
    """The rest of the text, the zone to read it in, and an abbreviation whose meaning depends on the date."""
    rest, _, name = text.rpartition(" ")
    if rest and re.fullmatch(r"[A-Za-z]+(/[A-Za-z][\w+-]*)+", name):
        return rest, read_zone(name), None
    for pattern in _ENDS_IN_AN_OFFSET:
        if found := pattern.fullmatch(text):
            return re.sub(r"(?i) (UTC|GMT)$", "", found["rest"]), _offset(found), None
    found = _ENDS_IN_A_NAME.fullmatch(text)
    if found is None or not found["rest"]:
        return text, zone, None
    rest, name = found["rest"], found["name"]
    if name.upper() in _ABBREVIATIONS:
        return rest, timezone(timedelta(hours=_ABBREVIATIONS[name.upper()])), None
    is_a_word = _WORDS.ampm(name) is not None or _WORDS.month(name) or _WORDS.weekday(name) is not None
    if re.fullmatch(r"(?i)[a-z]{2,4}t", name) and not is_a_word:
        return rest, zone, name.upper()
    return text, zone, None


def _offset(found: re.Match[str]) -> tzinfo:
    offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
    if offset > timedelta(hours=14):
        raise InvalidInput(f"{found.string!r} has an offset of more than 14 hours, which no time zone has.")
    return timezone(-offset if found["sign"] == "-" else offset)


def _day_and_time(text: str, typed: str, today: date) -> date | datetime:
    words = [_NAMED_HOURS.get(word.lower(), word) for word in text.split()]
    for word in list(words):
        if word.lower().rstrip(",") in _DAYS_BACK:
            words.remove(word)
            day = today - timedelta(days=_DAYS_BACK[word.lower().rstrip(",")])
            if not words:
                return day
            words.insert(0, day.isoformat())
            break
    text = " ".join(words)
    unreadable = InvalidInput(f"{typed!r} cannot be read as a time. {_FORMS}")
    # dateutil would take 1h30 for half past one, and would drop a zone that it does not know.
    if re.search(r"(?i)\d ?(h|m|s|hours?|minutes?|seconds?)(?![a-z])", text) or not all(map(_is_known, _letters(text))):
        raise unreadable
    is_year_first = re.match(r"[0-9]{4}", text) is not None
    try:
        # What the text leaves out differs between the first two.
        read = parser.parse(text, default=datetime(2000, 1, 1))
        other = parser.parse(text, default=datetime(2004, 3, 3, 1))
        day_first = read if is_year_first else parser.parse(text, default=datetime(2000, 1, 1), dayfirst=True)
    except (ValueError, OverflowError):
        raise unreadable from None
    has_year, has_month, has_day, has_hour = (
        getattr(read, part) == getattr(other, part) for part in ("year", "month", "day", "hour")
    )
    if read != day_first:
        raise InvalidInput(f"{typed!r} could have the day or the month first. Write the date like 2026-12-25.")
    if has_year and str(read.year) not in text:
        raise InvalidInput(f"{typed!r} needs a year of four digits. Write the date like 2026-12-25.")
    if read.tzinfo is not None:
        raise unreadable
    if has_month and has_day:
        day = read.date() if has_year else read.date().replace(year=today.year)
    elif has_year or has_month or has_day or any(_WORDS.weekday(word) is not None for word in _letters(text)):
        raise InvalidInput(f"{typed!r} does not name one day. Write the date like 2026-12-25.")
    else:
        day = today
    return datetime.combine(day, read.time()) if has_hour else day


def _letters(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text)


def _is_known(word: str) -> bool:
    return _WORDS.jump(word) or any(find(word) is not None for find in (_WORDS.month, _WORDS.weekday, _WORDS.ampm))


def _both_readings(clock: datetime, zone: Zone) -> tuple[float, float]:
    """They differ only around a change of daylight saving."""
    return clock.replace(tzinfo=zone, fold=0).timestamp(), clock.replace(tzinfo=zone, fold=1).timestamp()


def _on_the_clock(clock: datetime, zone: Zone) -> float:
    first, second = _both_readings(clock, zone)
    if first == second:
        return first
    where = f"in {zone or 'the time zone of this machine'}"
    if first > second:
        raise InvalidInput(f"{clock} never occurs {where}: the clocks skip it for daylight saving. Add an offset.")
    raise InvalidInput(
        f"{clock} occurs twice {where}, as daylight saving ends. "
        f"Write {time_in_words(first, zone)} or {time_in_words(second, zone)}."
    )


def _by_abbreviation(clock: datetime, abbreviation: str, zone: Zone) -> float:
    """The commands print the local one, so that one can be pasted back."""
    for moment in _both_readings(clock, zone):
        if datetime.fromtimestamp(moment, UTC).astimezone(zone).tzname() == abbreviation:
            return moment
    raise InvalidInput(
        f"{abbreviation} does not name one time zone. Use a name such as Asia/Kolkata, or an offset such as +05:30."
    )
