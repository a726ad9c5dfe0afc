"""Which names are still true of an image after a horizontal flip.

Directions have too many forms to list (`east of`, `clockwise from`, `links von`, the digit `3`),
so resources/symmetric_words.txt lists the English words that are known to be safe instead.
"""

import re
from functools import cache

from gpsnet_d2.files import RESOURCES, read_lines
from gpsnet_d2.graph.word_forms import regular_forms

# As a word, also in snake_case and camelCase, and in "leftmost".
_SIDE = re.compile(r"(?<![A-Za-z])(?i:left|right)(?=most|[^a-z]|$)|(?<=[a-z])(Left|Right)(?![a-z])")
_CAMEL_CASE_GAP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The "(2)" that tells two classes of one name apart, and the "'s" of "men's".
_WITHOUT_MEANING = re.compile(r" \(\d+\)$|'s\b")
_WORD = re.compile(r"[^\s_\-/,.:()&+]+")
_MAX_PHRASE_LENGTH = 4


@cache
def _symmetric_phrases() -> frozenset[str]:
    lines = read_lines(RESOURCES / "symmetric_words.txt")
    entries = (entry for line in lines if not line.startswith("#") for entry in line.split())
    return frozenset(entry.replace("_", " ") for entry in entries)


def _is_listed(words: list[str]) -> bool:
    *first_words, last_word = words
    phrases = (" ".join([*first_words, form]) for form in regular_forms(last_word, is_verb=True))
    return not _symmetric_phrases().isdisjoint(phrases)


def swap_sides(name: str) -> str:
    """Return the name with the words left and right swapped."""
    return _SIDE.sub(lambda side: "right" if side[0].lower() == "left" else "left", name)


def is_known_to_mirror(name: str) -> bool:
    """Tell whether a flip changes nothing in the name but the words left and right."""
    text = _CAMEL_CASE_GAP.sub(" ", _WITHOUT_MEANING.sub("", name))
    words = _WORD.findall(_SIDE.sub("left", text).casefold())
    # The lengths of the name's beginnings that are made wholly of listed words and phrases.
    covered = {0}
    for end in range(1, len(words) + 1):
        starts = range(max(0, end - _MAX_PHRASE_LENGTH), end)
        if any(start in covered and _is_listed(words[start:end]) for start in starts):
            covered.add(end)
    # A class named `a` is the letter, not the article.
    has_a_word = any(len(word) > 1 for word in words)
    return has_a_word and len(words) in covered
