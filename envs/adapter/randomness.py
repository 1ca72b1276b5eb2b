"""Seeding an environment that draws from something other than its `np_random`."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.random import bit_generator, mtrand

from envs.adapter.making import layers_of

SEEDS = 2**32
"""NumPy's legacy generator takes no larger seed."""
DEPTH, LONGEST = 4, 64
"""How deep, and in how long a container, an environment's generators are looked for."""


class Source(NamedTuple):
    """Randomness that the whole process shares."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seeded: Callable[[int], Any]


def _entropy(seed: int) -> Callable[[int], int]:
    return partial(random.Random.getrandbits, random.Random(f"entropy {seed}"))


SOURCES = {
    "numpy": Source(mtrand.get_bit_generator, mtrand.set_bit_generator, np.random.MT19937),
    "random": Source(random.getstate, random.setstate, lambda seed: random.Random(seed).getstate()),
    # What NumPy seeds a generator from when it is given no seed.
    "entropy": Source(
        partial(getattr, bit_generator, "randbits"), partial(setattr, bit_generator, "randbits"), _entropy
    ),
    "torch": Source(
        lambda: resolve_name("torch:get_rng_state")().numpy(),
        lambda state: resolve_name("torch:set_rng_state")(resolve_name("torch:from_numpy")(state)),
        lambda seed: resolve_name("torch:Generator")().manual_seed(seed).get_state().numpy(),
    ),
}


def available_sources() -> list[str]:
    return [name for name in SOURCES if name != "torch" or name in sys.modules]


class PrivateSources:
    """Within `with`, these of the `SOURCES` are its own. The process's are left as they were."""

    def __init__(self, names: Iterable[str], seed: int) -> None:
        self._states = {name: SOURCES[name].seeded(seed) for name in names}

    def _swap(self, *_: object) -> None:
        for name, state in self._states.items():
            self._states[name] = SOURCES[name].get()
            SOURCES[name].set(state)

    __enter__ = __exit__ = _swap

    def positions(self) -> dict[str, bytes]:
        """Outside `with`. One that has changed has been drawn from."""
        return {name: pickle.dumps(state) for name, state in self._states.items()}


GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def held_by(env: gym.Env) -> list[Any]:
    """The generators and spaces in its attributes and its wrappers', and in the globals that their methods name."""
    roots, found = layers_of(env), dict[int, Any]()
    level = [*roots, *(value for layer in roots for value in _shared_by(type(layer)))]
    for _ in range(DEPTH):
        level = [found.setdefault(id(item), item) for item in level if id(item) not in found]
        level = [inner for item in level for inner in _inside(item)]
    return [item for item in found.values() if isinstance(item, (*GENERATORS, gym.Space))]


def _shared_by(kind: type) -> Iterator[Any]:
    for member in (member for base in kind.__mro__ for member in vars(base).values()):
        if isinstance(member, FunctionType):
            yield from (member.__globals__.get(name) for name in member.__code__.co_names)
        else:
            yield member


def _inside(item: Any) -> Iterable[Any]:
    if isinstance(item, dict | list | tuple):
        return () if len(item) > LONGEST else item.values() if isinstance(item, dict) else item
    if isinstance(item, type | ModuleType | FunctionType):
        return ()
    return getattr(item, "__dict__", {}).values()


def positions_of(held: list[Any]) -> list[bytes]:
    seedable = (item for item in held if isinstance(item, GENERATORS))
    return [pickle.dumps(item) for item in seedable if not isinstance(item, random.SystemRandom)]


class Reseeded(gym.Wrapper):
    """Makes an environment repeatable, and its copies independent, wherever it takes its randomness from.

    It is always built from the same draws, so that a map made at random is the same in every process.
    """

    def __init__(self, make: Callable[[], gym.Env], sources: tuple[str, ...]) -> None:
        self._names, self._sources = sources, PrivateSources(sources, 0)
        with self._sources:
            super().__init__(make())
        self._held, self._seeds = held_by(self.env), random.Random()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._seeds.seed(seed)
            self._sources = PrivateSources(self._names, self._seeds.randrange(SEEDS))
            for item in self._held:
                _reseed(item, self._seeds.randrange(SEEDS))
        # Never None, from which an environment that seeds its own generator would start afresh.
        seed = self._seeds.randrange(SEEDS) if seed is None else seed % SEEDS
        gym.Env.reset(self.unwrapped, seed=seed)
        with self._sources:
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._sources:
            return self.env.step(action)


def _reseed(item: Any, seed: int) -> None:
    if isinstance(item, np.random.Generator):
        item.bit_generator.state = type(item.bit_generator)(seed).state
    elif isinstance(item, gym.Space):
        gym.Space.seed(item, seed)
    else:
        item.seed(seed)
