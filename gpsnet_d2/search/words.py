"""Which English words are forms of one another, such as `riding` and `ride`."""

from gpsnet_d2.graph.vocabulary import fold
from gpsnet_d2.graph.word_forms import regular_forms

# They carry no meaning in a name: `is riding`, `a horse`, `in the front of`.
_FILLERS = {"a", "an", "the", "is", "are"}
_IRREGULAR_PLURALS = {
    "children": "child",
    "feet": "foot",
    "geese": "goose",
    "men": "man",
    "mice": "mouse",
    "people": "person",
    "teeth": "tooth",
    "women": "woman",
}
# Participles such as `worn` and `eaten` are missing on purpose: they swap subject and object.
_IRREGULAR_VERBS = {
    "ate": "eat",
    "caught": "catch",
    "drank": "drink",
    "drove": "drive",
    "fed": "feed",
    "flew": "fly",
    "has": "have",
    "held": "hold",
    "hung": "hang",
    "lay": "lie",
    "laying": "lie",
    "rode": "ride",
    "sat": "sit",
    "stood": "stand",
    "threw": "throw",
    "wore": "wear",
}


def words_of(name: str) -> list[str]:
    """Return the words of a name that carry its meaning, in one spelling."""
    words = fold(name).split()
    return [word for word in words if word not in _FILLERS] or words


def base_forms(word: str, is_verb: bool) -> set[str]:
    """Return the word with all that it could be a form of. Some of these are not words."""
    irregular = _IRREGULAR_VERBS if is_verb else _IRREGULAR_PLURALS
    return regular_forms(word, is_verb) | {irregular.get(word, word)}


def are_forms_of_one_name(first: list[str], second: list[str], is_verb: bool) -> bool:
    """Return whether two lists of words differ only in their endings."""
    if len(first) != len(second):
        return False
    return all(
        base_forms(one, is_verb) & base_forms(other, is_verb)
        for one, other in zip(first, second, strict=True)
    )
