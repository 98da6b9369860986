"""Read the labelled series or features on which methods are compared."""

from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fieldlink._tables import read_rows
from fieldlink.errors import InputError
from fieldlink.settings import CompareSettings

_MAX_FILE_BYTES = 500 * 10**6


class LabelledTable(NamedTuple):
    """Values of shape (row, date, band), class indices from 0, and whether the rows are series."""

    X: NDArray[np.float32]
    y: NDArray[np.intp]
    is_series: bool


def read_table(path: Path, settings: CompareSettings) -> LabelledTable:
    """Read an ``.npz`` with ``X`` and ``y``, a UCR ``.tsv``, or a CSV file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a .tsv, .csv or .npz table.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds {_MAX_FILE_BYTES // 10**6} MB. Save a sample of it.")
    read_values = _read_arrays if path.suffix.lower() == ".npz" else _read_text
    X, y, is_series = read_values(path, settings)
    if settings.bands and X.ndim == 2:
        if X.shape[1] % settings.bands:
            raise InputError(
                f"{path} has {X.shape[1]} columns of values, which --bands {settings.bands} does "
                "not divide. Name any other columns in --ignore."
            )
        X = X.reshape(len(X), -1, settings.bands)
    classes, y = np.unique(y, return_inverse=True)
    if not 2 <= len(classes) <= len(y) // 2:
        raise InputError(
            f"{path} has {len(classes)} classes in {len(y)} rows. A comparison needs two or more, "
            "and twice as many rows. Check --label."
        )
    return LabelledTable(np.atleast_3d(X).astype(np.float32), y, is_series or bool(settings.bands))


def _read_arrays(path: Path, settings: CompareSettings) -> tuple[NDArray, NDArray, bool]:
    label = settings.label or "y"
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as arrays:
            X, y = arrays["X"].astype(np.float32), arrays[label]
    except (KeyError, ValueError, BadZipFile) as error:
        raise InputError(
            f"{path} must contain the arrays X (numeric) and {label}, without pickles: {error}. "
            "Save it with numpy.savez."
        ) from error
    if X.ndim not in (2, 3) or y.shape != X.shape[:1] or not X.size:
        raise InputError(
            f"{path} has X {X.shape} and {label} {y.shape}. "
            "Expected shapes are (row, date, band) or (row, date), and (row,)."
        )
    if not np.isfinite(X).all() or pd.isna(y).any():
        raise InputError(f"{path} has missing or infinite values. Fill them, or drop their rows.")
    return X, y, True


def _read_text(path: Path, settings: CompareSettings) -> tuple[NDArray, NDArray, bool]:
    cells, delimiter = _read_cells(path)
    values = _parse_numbers(cells, ".")
    # In a table with decimal points, a comma may be a thousands separator, so it is rejected.
    if delimiter != "," and not (values % 1 > 0).any(axis=None):
        values = _parse_numbers(cells, ",")
    names = cells.iloc[0].tolist()
    candidates = [settings.label.strip().casefold()] if settings.label else ["class", "label"]
    label = next((name for name in candidates if name in names and not name.isdecimal()), None)
    # A header has text above numeric columns, or consecutive time step numbers.
    has_header = (
        label is not None
        or (values.iloc[0].isna() & values.iloc[1:].notna().any()).sum() > 1
        or (len(names) > 3 and (values.iloc[0, 1:].diff()[1:] == 1).all())
    )

    def find_column(column: str) -> int:
        column = column.strip().casefold()
        if column.isdecimal() and 1 <= int(column) <= len(names):
            return int(column) - 1
        if not has_header or names.count(column) != 1:
            raise InputError(
                f"{path} has no column {column!r}, or has it twice; its first row starts "
                f"{', '.join(cells.iloc[0, :12])}. Give --label and --ignore by name or position."
            )
        return names.index(column)

    class_index = find_column(label or settings.label or ("class" if has_header else "1"))
    ignored = [find_column(name) for name in (settings.ignore or "").split(",") if name]
    body = slice(int(has_header), None)
    has_numeric_classes = values.iloc[body, class_index].notna().all()
    y = (values if has_numeric_classes else cells).iloc[body, class_index]
    X = values.iloc[body].drop(columns=values.columns[[class_index, *ignored]])
    if (is_blank := y == "").any():
        raise InputError(f"{path}, row {is_blank.idxmax()} has no class. Add one, or drop the row.")
    if X.empty:
        raise InputError(f"{path} has no values except its classes. Check --ignore.")
    for row, column in np.argwhere(~(X.abs() < 1e30))[:1]:
        raise InputError(
            f"{path}, row {X.index[row]}, column {X.columns[column] + 1}: "
            f"{cells.loc[X.index[row], X.columns[column]]!r} is not a usable number. Fill gaps, "
            "give all series one length, and name text columns in --ignore."
        )
    return X.to_numpy(), y.to_numpy(), not has_header


def _parse_numbers(cells: pd.DataFrame, decimal: str) -> pd.DataFrame:
    text = cells.apply(lambda column: column.str.replace(decimal, ".").str.replace("\u2212", "-"))
    return text.apply(pd.to_numeric, errors="coerce")


def _read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """Return the cells, without titles or empty rows and columns, and the delimiter."""
    rows, delimiter = read_rows(path, delimiters="\t;|, ")
    columns = dict(enumerate(zip_longest(*rows, fillvalue="")))
    cells = pd.DataFrame(columns, index=range(1, len(rows) + 1), dtype=str)
    cells = cells.apply(lambda column: column.str.normalize("NFKC").str.strip().str.casefold())
    cell_counts = (cells != "").sum(axis=1)
    is_table = (cell_counts > max(1, cell_counts[cell_counts > 0].median() / 2)).cummax()
    cells = cells[is_table & (cell_counts > 0)]
    if len(cells) < 2:
        raise InputError(f"{path} contains no table. Give rows that each have a class and values.")
    return cells.loc[:, (cells != "").any()], delimiter
