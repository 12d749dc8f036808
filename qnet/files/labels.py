"""Matches the labels in a file to agents by text, and to classes by text or numeric value."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from unicodedata import normalize

import numpy as np

from qnet.core.arrays import Array, Ints
from qnet.core.errors import InputError, format_list

LABEL_COLUMNS = ("agent", "label", "name", "node", "station", "id")
AGENT_COLUMN_NAME = re.compile(
    r"(agent|client|device|hospital|node|sensor|site|station|worker)[ _.-]?(id|name|no|number|code|index)?",
    re.IGNORECASE,
)
TARGET_COLUMNS = ("y", "label", "target", "class")
_INTEGER_AS_FLOAT = re.compile(r"-?\d{1,15}\.0+|-?\d\.\d{18}e\+\d\d")  # as pandas and numpy.savetxt write it


def normalize_label(label: object) -> str:
    """Return the text by which labels are compared, in which composed and decomposed Unicode are equal."""
    return normalize("NFC", str(label))


def index_labels(labels: Iterable[object]) -> dict[str, int]:
    return {normalize_label(label): index for index, label in enumerate(labels)}


def check_spelling(labels: list[str], origin: str, noun: str, key: str) -> None:
    """Raise InputError for two labels that differ only in case, trailing periods or Unicode form."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            remedy = f"use one spelling or, if they are distinct, list all labels in {key}"
            raise InputError(f"{origin}: '{other}' and '{label}' appear to be the same {noun}; {remedy}")


def parse_class(label: object) -> float | str:
    """Convert a numeric class label to a float, so that 1, 1.0 and +1 are the same class."""
    text = normalize_label(label).strip()
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(text.lower(), text)


def find_classes(labels: Array, classes: list[str]) -> list[int]:
    """Return the index of each label in `classes`, or -1 if it is absent."""
    by_text, by_value = index_labels(classes), {parse_class(name): k for k, name in enumerate(classes)}
    return [by_text.get(normalize_label(label), by_value.get(parse_class(label), -1)) for label in labels]


def find_agents(unique_labels: Array, agents: list[str]) -> list[int]:
    """Return the index of each label in `agents`, or -1 if it is absent."""
    texts = [normalize_label(label) for label in unique_labels]
    if unique_labels.dtype.kind == "f":  # a float has lost its text, so match the only agent with that value
        values = [parse_class(agent) for agent in agents]
        counts = Counter(values)
        by_value = {value: index for index, value in enumerate(values) if counts[value] == 1}
        return [by_value.get(float(text), -1) for text in texts]
    by_text = index_labels(agents)
    if all(text not in by_text and _INTEGER_AS_FLOAT.fullmatch(text) for text in texts):
        integers = [repr(float(text)).removesuffix(".0") for text in texts]
        texts = integers if len(set(integers)) == len(texts) else texts
    return [by_text.get(text, -1) for text in texts]


def match_labels(
    labels: Array,
    names: list[str],
    origin: str,
    remedy: str,
    description: str = "graph's agents",
    find_indices: Callable[[Array, list[str]], list[int]] = find_agents,
    row_indices: Ints | None = None,
) -> Ints:
    """Return each label's index in `names`. `row_indices` gives the source rows, if any were dropped."""
    unique_labels, inverse = np.unique(labels, return_inverse=True)
    indices = np.array(find_indices(unique_labels, names), np.int64)[inverse]
    if (indices < 0).any():
        row = int(np.argmax(indices < 0))
        raise InputError(
            f"{origin}, data row {1 + (row if row_indices is None else row_indices[row])}: "
            f"{str(labels[row])!r} is not one of the {description} ({format_list(names)}); {remedy}"
        )
    return indices
