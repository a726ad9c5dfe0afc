"""Errors that a user can put right. The commands print them without a traceback."""

import difflib
from collections.abc import Collection, Iterable


class GPSNetError(ValueError):
    """Bad input, config or checkpoint. The message names the place and the cause."""


class ImageError(GPSNetError):
    """One image cannot be used. Work on the others can go on."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest the known names that are closest to `name`, as the end of an error message."""
    by_lower_case = {known_name.lower(): known_name for known_name in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, cutoff=0)
    return f"the nearest are {[by_lower_case[match] for match in matches]}"


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, or raise an error that lists the `choices` of the setting `name`."""
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise GPSNetError(f"{name} is {value!r}; it must be one of {listed}")
    return value
