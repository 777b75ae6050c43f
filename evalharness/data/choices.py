"""Multiple choice: a row's choices, the one that its answer names, and how they are shown."""

import string
from collections.abc import Sequence

LETTERS = string.ascii_uppercase


def lettered(choices: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, choices, strict=False))


def shown_choices(statement: str) -> tuple[str, ...]:
    """The choices back from a problem that ends with `lettered`'s lines."""
    _, found, rest = statement.rpartition("\nA. ")
    choices = []
    for letter in LETTERS[1:]:
        text, more, rest = rest.partition(f"\n{letter}. ")
        choices.append(text)
        if not more:
            break
    return tuple(choices) if found and len(choices) > 1 else ()
