"""Shortening long names so that they can still be told apart."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

# A word with the separators after it. Long runs count as several words, so that they can be cut too.
_WORD = re.compile(r"[^\W_]{1,14}[\W_]{0,3}|[\W_]{1,3}")
LABEL_LENGTH, LEGEND_LENGTH = 28, 44


def short_names(names: Iterable[object], most: int = LABEL_LENGTH) -> list[str]:
    """Shorten names to `most` characters by leaving out the words that most of them have.

    Different names stay different, even if some must then be longer.

    Example:
        >>> short_names([f"PRJ2024_Liver_{mouse}_L001_R1_001_trimmed" for mouse in ("wt_1", "ko_2")])
        ['…wt_1…', '…ko_2…']
    """
    texts = [str(name) for name in names]
    if all(len(text) <= most for text in texts):
        return texts
    words = {text: _WORD.findall(text) for text in texts}
    frequency = Counter(word for parts in words.values() for word in set(parts))
    short = {text: text for text in words}
    pending = list(words)
    while pending:
        for text in pending:
            fits = len(text) <= most
            short[text] = text if fits else _shortened(words[text], frequency, len(words), most)
        uses = Counter(short.values())
        pending = [text for text, label in short.items() if uses[label] > 1 and label != text]
        most += most // 2
    return [short[text] for text in texts]


def _shortened(words: list[str], frequency: Counter[str], n_names: int, most: int) -> str:
    """Keep the rarest word, then as many of the next rarest as fit. Words that all names have say nothing."""
    rarest, *others = sorted(range(len(words)), key=lambda position: frequency[words[position]])
    kept = {rarest}
    for position in others:
        in_every_name = frequency[words[position]] == n_names > 1
        if in_every_name or len(_joined(words, kept | {position})) > most:
            break
        kept.add(position)
    return _joined(words, kept)


def _joined(words: list[str], kept: set[int]) -> str:
    runs = groupby(range(len(words)), kept.__contains__)
    text = "".join("".join(words[i] for i in run) if is_kept else "…" for is_kept, run in runs)
    return re.sub(r"[\W_]{1,3}…", "…", text)
