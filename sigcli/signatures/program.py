"""The signature recurrence, described once as a list of multiply-adds on registers.

The CPU kernel, the GPU kernel and the differentiable version all run these programs, and know
nothing about words. A program computes only what the requested words depend on.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sigcli.signatures.words import Word


class MultiplyAdd(NamedTuple):
    """register[target] = register[addend] + register[left] * register[right]"""

    target: int
    addend: int
    left: int
    right: int


@dataclass(frozen=True, eq=False)
class Program:
    """Registers 0 … channels−1 receive each step's increment; all but the constants start at 0."""

    channels: int
    registers: int
    constants: dict[int, float]
    terms: frozenset[int]
    """The registers that hold signature terms, and so carry over from step to step."""
    update: tuple[MultiplyAdd, ...]
    """One step of Chen's identity. Each read of a term means its value before the step."""
    readout: tuple[MultiplyAdd, ...]
    """From the terms to the outputs. It runs only at the times that are written."""
    outputs: tuple[int, ...]

    @property
    def update_in_place(self) -> list[MultiplyAdd]:
        """The update, ordered so that no term is overwritten before its last read."""
        return sorted(self.update, key=lambda operation: operation.target in self.terms)


@lru_cache(maxsize=32)
def compile_program(channels: int, words: tuple[Word, ...], logarithm: bool) -> Program:
    """The program for the coefficients of `words` in the signature, or in its logarithm."""
    builder = _Builder(channels)
    outputs = tuple(builder.logarithm(w) if logarithm else builder.term(w) for w in words)
    return Program(
        channels=channels,
        registers=builder.registers,
        constants={register: value for value, register in builder.constants.items()},
        terms=frozenset(builder.terms.values()),
        update=tuple(builder.update),
        readout=tuple(builder.readout),
        outputs=outputs,
    )


class _Builder:
    """Each method returns the register of one quantity, and emits its operations on first use."""

    def __init__(self, channels: int) -> None:
        self.registers = channels
        self.update: list[MultiplyAdd] = []
        self.readout: list[MultiplyAdd] = []
        self.constants: dict[float, int] = {}
        self.terms: dict[Word, int] = {}
        self._temporaries: dict[tuple[int, int, int], int] = {}
        self._tails: dict[tuple[Word, int], int] = {}

    def term(self, word: Word) -> int:
        """⟨word, S⟩, updated by S ← S ⊗ exp(Δ)."""
        if word not in self.terms:
            factor = self._horner(word[:-1], len(word))
            register = self.terms[word] = self._allocate()
            self.update.append(MultiplyAdd(register, register, factor, word[-1]))
        return self.terms[word]

    def logarithm(self, word: Word, power: int = 0) -> int:
        """⟨word, T_power⟩, where T_m = c_m + (S − 1) ⊗ T_{m+1} and log(1 + x) = Σ c_m xᵐ."""
        if (word, power) not in self._tails:
            products = [
                (self.term(word[:cut]), self.logarithm(word[cut:], power + 1))
                for cut in range(1, len(word))
            ]
            if power == 0:
                total = self.term(word)
            else:
                total = self._constant(0.0)
                products.append((self.term(word), self._constant((-1) ** power / (power + 1))))
            target = self._allocate() if products else total
            for left, right in products:
                self.readout.append(MultiplyAdd(target, total, left, right))
                total = target
            self._tails[word, power] = total
        return self._tails[word, power]

    def _horner(self, prefix: Word, length: int) -> int:
        """The factor that all words of this length and prefix share in S ⊗ exp(Δ)."""
        if not prefix:
            return self._constant(1.0)
        fraction = self._constant(1 / (length - len(prefix) + 1))
        scaled = self._temporary(self._constant(0.0), fraction, prefix[-1])
        return self._temporary(self.term(prefix), self._horner(prefix[:-1], length), scaled)

    def _temporary(self, addend: int, left: int, right: int) -> int:
        operands = (addend, left, right)
        if operands not in self._temporaries:
            self._temporaries[operands] = self._allocate()
            self.update.append(MultiplyAdd(self._temporaries[operands], *operands))
        return self._temporaries[operands]

    def _constant(self, value: float) -> int:
        if value not in self.constants:
            self.constants[value] = self._allocate()
        return self.constants[value]

    def _allocate(self) -> int:
        self.registers += 1
        return self.registers - 1
