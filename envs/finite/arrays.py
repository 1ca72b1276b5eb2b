"""Named arrays from a user's JSON or `.npz` file, with the checks that every kind of instance shares."""

import json
import zipfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from envs.errors import InputError, unknown
from envs.names import Names

MAX_BYTES = 2**31
"""Of a file's contents, after decompression."""
ROUNDING = 1e-4
"""How far a distribution's sum may be from 1: enough for float32, or for thirds typed as 0.33333."""
AXES = "_axes"
"""After a key, it names that array's axes in the order in which they are stored, as in "A S S"."""
MISTAKEN = {
    ("transitions", "S A S"): "A S S",
    ("transitions", "H S A S"): "H A S S",
    ("rewards", "H S A"): "S A S",
}
"""For an array and the axes that it is read with, those that other libraries use."""


def is_table(path: str | Path) -> bool:
    return str(path).lower().endswith((".csv", ".tsv"))


def read_arrays(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_content(path), dict):
        raise InputError("must hold a JSON object of named arrays")
    return content


def read_content(path: Path) -> Any:
    """Never unpickles."""
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                check_file_size(sum(member.file_size for member in archive.infolist()))
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        check_file_size(path.stat().st_size)
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except Exception as error:  # A damaged archive can raise almost anything.
        raise InputError(f"cannot be read: {error}") from None


def check_file_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"holds {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        keys = [key for key, _ in pairs]
        raise InputError(f"{max(keys, key=keys.count)!r} is given more than once")
    return content


class Arrays:
    """Hands out arrays by key, and holds each named axis to the one length it first had."""

    def __init__(self, content: Mapping[str, Any], keys: Collection[str]) -> None:
        self._content = {key: value for key, value in content.items() if value is not None}
        self.sizes: dict[str, int] = {}
        self._set_by: dict[str, str] = {}
        self._staged = True
        self.doubts: list[tuple[str, str, str]] = []
        """The arrays whose shape fits another common order: each key, with the axes read and those others."""
        for key in content:
            if str(key).removesuffix(AXES) not in keys:
                raise unknown("key", key, keys)
        for key in self._content:
            if key.removesuffix(AXES) not in self:
                raise InputError(f"{key!r} is given without {key.removesuffix(AXES)!r}")

    def __contains__(self, key: str) -> bool:
        return key in self._content

    def raw(self, key: str) -> Any:
        return self._content.get(key)

    def without_stages(self) -> None:
        """From now on a stage axis is dropped, and refused unless all of its stages are the same."""
        self._staged, self.sizes["H"] = False, 1

    def named_axes(self, key: str) -> list[str] | None:
        if key + AXES not in self:
            return None
        names = self._content[key + AXES]
        names = names.tolist() if isinstance(names, np.ndarray) else names
        if not isinstance(names, str):
            raise InputError(f"{key + AXES!r} must be text, such as 'A S S'")
        return names.split()

    def _array(self, key: str) -> np.ndarray:
        if key not in self:
            raise InputError(f"{key!r} is missing")
        try:
            return np.asarray(self._content[key])
        except ValueError:
            raise InputError(f"{key!r} has rows of different lengths") from None

    def labels(self, key: str, axis: str) -> np.ndarray:
        """Names or whole numbers."""
        if (array := self._array(key)).dtype.kind != "U":
            return self.integers(key, axis, -(2**53), 2**53)
        self.fix(axis, array.size, key)
        return array.ravel()

    def numbers(self, key: str, axes: str) -> np.ndarray:
        """`axes` reads like "[H] S A". An optional axis, in brackets, has length 1 when it was left out."""
        array = self._array(key)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{key!r} must hold only numbers")
        wanted, stored = [name.strip("[]") for name in axes.split()], self._stored_axes(key, axes, array)
        if "H" in stored and not self._staged:
            first = array.take([0], axis=stored.index("H"))
            if (array != first).any():
                raise InputError(
                    f"{key!r} was read as {' '.join(stored)} and differs between stages, but a task with a "
                    f"discount has no stages. If those are not its axes, name them in {key + AXES!r}"
                )
            array = first
        for name, size in zip(stored, array.shape, strict=True):
            self.fix(name, size, key)
        other = None if key + AXES in self else MISTAKEN.get((key, " ".join(stored)))
        if other and array.size > 1 and array.shape == tuple(self.sizes[name] for name in other.split()):
            self.doubts.append((key, " ".join(stored), other))
        # An axis that occurs twice keeps its order: the state comes before the next state.
        places = {name: iter(np.flatnonzero(np.equal(wanted, name)).tolist()) for name in set(stored)}
        array = array.astype(float, copy=False).reshape(array.shape + (1,) * (len(wanted) - array.ndim))
        array = np.moveaxis(array, range(len(stored)), [next(places[name]) for name in stored])
        if not np.isfinite(array).all():
            raise InputError(f"{key!r} holds NaN or infinity")
        return array

    def _stored_axes(self, key: str, axes: str, array: np.ndarray) -> list[str]:
        names = [name.strip("[]") for name in axes.split()]
        needed = [name for name in axes.split() if not name.startswith("[")]
        if (named := self.named_axes(key)) is None:
            if not len(needed) <= array.ndim <= len(names) or array.size == 0:
                raise InputError(
                    f"{key!r} has shape {array.shape}, but needs {f'({axes})' if axes else 'one number'}"
                )
            return names[len(names) - array.ndim :]
        if not Counter(needed) <= Counter(named) <= Counter(names):
            raise InputError(
                f"{key + AXES!r} is {' '.join(named)!r}, but must hold {axes or 'nothing'} in some order"
            )
        if len(named) != array.ndim or array.size == 0:
            raise InputError(f"{key!r} has shape {array.shape}, but {key + AXES!r} is {' '.join(named)!r}")
        return named

    def fix(self, axis: str, size: int, key: str) -> None:
        if self.sizes.setdefault(axis, size) != size:
            raise InputError(
                f"{key!r} has {axis} = {size}, but {self._set_by[axis]!r} has {self.sizes[axis]}. "
                f"If an array's axes are in another order, name them, as in transitions{AXES}: 'A S S'"
            )
        self._set_by.setdefault(axis, key)

    def integers(self, key: str, axes: str, low: int, high: int) -> np.ndarray:
        array = self.numbers(key, axes)
        wrong = (array != array.round()) | (array < low) | (array > high)
        if wrong.any():
            raise InputError(
                f"{key!r} holds {array[wrong][0]:g}, but takes whole numbers from {low} to {high}"
            )
        return array.astype(np.int64)

    def flags(self, key: str, axes: str) -> np.ndarray:
        return self.integers(key, axes, 0, 1).astype(bool)

    def distributions(self, key: str, axes: str, unused: np.ndarray | bool = False) -> np.ndarray:
        """Probabilities along the last axis, rescaled to sum to 1 exactly. `unused` rows may be all zero."""
        array = self.numbers(key, axes)
        if array.min() < -1e-9:
            raise InputError(f"{key!r} holds the negative probability {array.min():g}")
        array = array.clip(0)
        sums = array.sum(axis=-1)
        check_sums(repr(key), sums, axes.replace("[", "").replace("]", "").split(), unused)
        array /= np.where(sums > 0, sums, 1)[..., None]
        return array

    def sparse_distributions(self, key: str, unused: np.ndarray, names: Names) -> sparse.csr_array:
        """The same for a sparse matrix with a row for each state and action."""
        kernel = sparse.csr_array(self._content[key], dtype=float, copy=True)
        states, actions = self.sizes["S"], self.sizes["A"]
        if kernel.shape != (states * actions, states):
            raise InputError(
                f"{key!r} has shape {kernel.shape}, but needs (S·A, S) = {states * actions, states}"
            )
        if (kernel.data < 0).any():
            raise InputError(f"{key!r} holds the negative probability {kernel.data.min():g}")
        kernel.sum_duplicates()
        kernel.eliminate_zeros()
        sums = kernel.sum(axis=1)
        if (wrong := ~(np.abs(sums - 1) <= ROUNDING).reshape(states, actions) & ~unused).any():
            pair = int(wrong.argmax())
            raise InputError(
                f"the probabilities of {names.pair(*divmod(pair, actions))} add up to {sums[pair]:.6g} instead of 1"
            )
        kernel.data /= np.repeat(sums, np.diff(kernel.indptr))
        return kernel


def check_sums(what: str, sums: np.ndarray, axes: list[str], unused: np.ndarray | bool = False) -> None:
    wrong = ~(np.abs(sums - 1) <= ROUNDING) & ~np.asarray(unused)
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        place = ", ".join(f"{axis}={i}" for axis, i in zip(axes, index, strict=False))
        raise InputError(f"{what} sums to {sums[index]:.6g} instead of 1" + (f" at {place}" if place else ""))
