"""What an English word with a regular ending may be a form of."""

# An ending, and what may have stood in its place.
_PLURAL_ENDINGS = {
    "s": ("",),
    "ies": ("y",),
    "ves": ("f", "fe"),
    **{f"{last}es": (last,) for last in ("s", "x", "z", "ch", "sh", "o")},
}
_VERB_ENDINGS = {"ing": ("", "e"), "ying": ("ie",), "ed": ("", "e"), "ied": ("y",)}
_MIN_LETTERS = 3


def regular_forms(word: str, is_verb: bool) -> set[str]:
    """Return the word and its stems: `riding` gives `ride`, and `rid`. Some stems are no words."""
    endings = _PLURAL_ENDINGS | _VERB_ENDINGS if is_verb else _PLURAL_ENDINGS
    forms: set[str] = set()
    for ending, replacements in endings.items():
        if not word.endswith(ending):
            continue
        stem = word.removesuffix(ending)
        forms.update(stem + replacement for replacement in replacements)
        if ending in ("ing", "ed") and len(stem) > 1 and stem[-1] == stem[-2]:
            forms.add(stem[:-1])  # sitting
    return {word} | {form for form in forms if len(form) >= _MIN_LETTERS}
