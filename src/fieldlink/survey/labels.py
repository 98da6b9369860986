"""Normalise class names, and group their spellings."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import combinations
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fieldlink._tables import make_natural_sort_key

_MIN_SIMILARITY = 0.88  # one insertion or deletion in a five-letter word
_INTEGER_PATTERN = re.compile(r"(-?\d+)[.,]0+")
_PUNCTUATION_TO_ASCII = str.maketrans("\u2018\u2019\u2010\u2013\u2014", "''---")
_FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))


def normalize_cell(value: object) -> str:
    """Convert a cell to text: empty if missing, with single spaces, and 1 for 1.0."""
    if pd.isna(value) is True:
        return ""
    text = " ".join(normalize("NFC", str(value)).translate(_INVISIBLE_CHARACTERS).split())
    return match[1] if (match := _INTEGER_PATTERN.fullmatch(text)) else text


def casefold_label(value: object) -> str:
    """Return a key that is equal for all spellings of a name."""
    return normalize("NFKC", normalize_cell(value)).translate(_PUNCTUATION_TO_ASCII).casefold()


def find_classes(labels: pd.Series, unlabelled: Iterable[str]) -> tuple[tuple[str, ...], NDArray]:
    """Return sorted classes in their most frequent spelling, and each row's class index or -1."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    blank_keys = {"", *map(casefold_label, (*unlabelled, *_FORMULA_ERRORS))}
    spellings: dict[str, str] = {}
    for label in counts.index:
        if casefold_label(label) not in blank_keys:
            spellings.setdefault(casefold_label(label), label)
    classes = tuple(sorted(sorted(spellings.values()), key=make_natural_sort_key))
    indices = {casefold_label(name): i for i, name in enumerate(classes)}
    codes = {label: indices.get(casefold_label(label), -1) for label in counts.index}
    return classes, labels.map(codes).to_numpy(np.int64)


def find_similar_classes(classes: Sequence[str]) -> list[list[str]]:
    """Return the pairs of `classes` that differ only by accents, punctuation or a typing error."""
    keys = {c: re.sub(r"[\W_]", "", normalize("NFKD", casefold_label(c))) for c in classes}
    return [
        [first, second]
        for first, second in combinations(classes, 2)
        if re.findall(r"\d+", first) == re.findall(r"\d+", second)
        and SequenceMatcher(None, keys[first], keys[second]).ratio() >= _MIN_SIMILARITY
    ]
