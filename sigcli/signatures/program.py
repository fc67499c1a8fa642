"""The signature recurrence, described once as a list of operations on registers.

The CPU kernel, the GPU kernel and the differentiable version all run these programs, and know
nothing about words. A program computes only what the requested words depend on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sigcli.core.errors import InputError
from sigcli.signatures.operations import ONE, ZERO, Accumulate, MultiplyAdd, Operation, needed
from sigcli.signatures.words import Word, subwords


@dataclass(frozen=True, eq=False)
class Program:
    registers: int
    constants: dict[int, float]
    increments: range
    """The registers that receive each step's increment, one for each channel."""
    terms: dict[int, Word]
    """The registers that carry over from step to step, with the word that each holds."""
    update: tuple[Operation, ...]
    """One step of Chen's identity."""
    readout: tuple[MultiplyAdd, ...]
    """From the terms to the outputs. It runs only at the times that are written."""
    outputs: tuple[int, ...]


@lru_cache(maxsize=32)
def compile_program(
    channels: int,
    words: tuple[Word, ...],
    logarithm: bool,
    half_lives: tuple[float, ...] | None = None,
) -> Program:
    """The program for the coefficients of `words` in the signature, or in its logarithm.

    Each word fades with its own half-life, in steps. Words of one half-life share their work.
    """
    for half_life in half_lives or ():
        if not half_life > 0:
            raise InputError(f"half_life={half_life}: must be a positive number of steps")
    wanted = list(zip(half_lives or (math.inf,) * len(words), words, strict=True))
    parts = {(h, part) for h, word in wanted for part in (subwords(word) if logarithm else [word])}
    builder = _Builder(channels)
    # Depth first, with each prefix made as its longest word needs it: factors are used up at once.
    for half_life, word in sorted(parts, key=lambda part: (part[0], *part[1], channels)):
        builder.term(half_life, word)
    coefficient = builder.logarithm if logarithm else builder.term
    outputs = tuple(coefficient(half_life, word) for half_life, word in wanted)
    return Program(
        registers=builder.registers,
        constants={register: value for value, register in builder.constants.items()},
        increments=builder.increments,
        terms={register: word for (_, word), register in builder.terms.items()},
        update=tuple(builder.update),
        readout=tuple(builder.readout),
        outputs=outputs,
    )


def restrict(program: Program, outputs: Sequence[int]) -> Program:
    """The part of a program that gives some of its terms."""
    update = needed(program.update, outputs)
    terms = {o.target: program.terms[o.target] for o in update if isinstance(o, Accumulate)}
    return replace(program, terms=terms, update=tuple(update), readout=(), outputs=tuple(outputs))


class _Builder:
    """Each method returns the register of one quantity, and emits its operations on first use.

    With λ = log 2 / half-life, the fading signature solves dS = −λ · length · S dt + S ⊗ dX.
    Over a straight step, each term shrinks by exp(−λ · length) and then S ← S ⊗ exp(wΔ), where
    w = (1 − exp(−λ)) / λ is the mean weight that is left of the step at its end.
    """

    def __init__(self, channels: int) -> None:
        self.constants = {0.0: ZERO, 1.0: ONE}
        self.increments = range(len(self.constants), len(self.constants) + channels)
        self.registers = self.increments.stop
        self.update: list[Operation] = []
        self.readout: list[MultiplyAdd] = []
        self.terms: dict[tuple[float, Word], int] = {}
        self._temporaries: dict[tuple[int, int, int], int] = {}
        self._tails: dict[tuple[float, Word, int], int] = {}

    def term(self, half_life: float, word: Word) -> int:
        """⟨word, S⟩"""
        if (half_life, word) not in self.terms:
            factor = self._horner(half_life, word[:-1], len(word))
            move = self._scaled(_mean_weight(half_life), self.increments[word[-1]])
            decay = self._constant(_decay(half_life, word))
            register = self.terms[half_life, word] = self._allocate()
            self.update.append(Accumulate(register, decay, factor, move))
        return self.terms[half_life, word]

    def logarithm(self, half_life: float, word: Word, power: int = 0) -> int:
        """⟨word, T_power⟩, where T_m = c_m + (S − 1) ⊗ T_{m+1} and log(1 + x) = Σ c_m xᵐ."""
        if (half_life, word, power) not in self._tails:
            products = [
                (self.term(half_life, word[:cut]), self.logarithm(half_life, word[cut:], power + 1))
                for cut in range(1, len(word))
            ]
            total = self.term(half_life, word)
            if power > 0:
                products.append((total, self._constant((-1) ** power / (power + 1))))
                total = ZERO
            for left, right in products:
                self.readout.append(MultiplyAdd(self._allocate(), total, left, right))
                total = self.readout[-1].target
            self._tails[half_life, word, power] = total
        return self._tails[half_life, word, power]

    def _horner(self, half_life: float, prefix: Word, length: int) -> int:
        """The factor that all words of this length and prefix share in S ⊗ exp(wΔ)."""
        if not prefix:
            return ONE
        fraction = _mean_weight(half_life) / (length - len(prefix) + 1)
        increment = self.increments[prefix[-1]]
        if len(prefix) == 1:
            factors = self._constant(fraction), increment
        else:
            factors = (
                self._horner(half_life, prefix[:-1], length),
                self._scaled(fraction, increment),
            )
        faded = self._scaled(_decay(half_life, prefix), self.term(half_life, prefix))
        return self._temporary(faded, *factors)

    def _scaled(self, value: float, register: int) -> int:
        return register if value == 1 else self._temporary(ZERO, self._constant(value), register)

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


def _decay(half_life: float, word: Word) -> float:
    return math.exp2(-len(word) / half_life)


def _mean_weight(half_life: float) -> float:
    rate = math.log(2) / half_life
    return -math.expm1(-rate) / rate if rate else 1.0
