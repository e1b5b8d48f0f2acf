"""`since`, as people write it."""

import re
from datetime import UTC, date, datetime, time, timedelta

from ..errors import SettingError

_UNITS = {"minutes": "m|mins?|minutes?", "hours": "h|hours?", "days": "d|days?", "weeks": "w|weeks?"}


def start_of(since: str | date | timedelta | None) -> datetime | None:
    """A date or a time with no zone is local."""
    try:
        moment = _read(since.strip()) if isinstance(since, str) else since
        if isinstance(moment, timedelta):
            return datetime.now(UTC) - abs(moment)
        if isinstance(moment, datetime):
            return datetime.fromtimestamp(moment.timestamp(), UTC)
        return None if moment is None else datetime.combine(moment, time()).astimezone()
    except (ValueError, TypeError, OverflowError, OSError):
        raise SettingError(
            f"since takes a span (30m, 12h, 7d, 2w), today, or a date (2027-01-31), not {since!r}."
        ) from None


def _read(text: str) -> date | timedelta:
    for unit, names in _UNITS.items():
        if match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?(?:{names})", text.lower()):
            return timedelta(**{unit: float(match[1])})
    return date.today() if text.lower() == "today" else datetime.fromisoformat(text)
