"""Draws a program for a seed. Each statement is tried on the reference as it is drawn."""

import itertools
import random
import re
from textwrap import indent
from typing import NamedTuple

import numpy as np

from . import bounds, reference
from .cases import AXES, FLOATS, ORDINARY, draw_cases
from .tape import FLOAT, INTEGER, Array, RefusedError, UndecidedError
from .vocabulary import BLOCKS, ENTRIES, WORDS, Block

MOST_ENTRIES, MOST_AXES = 4000, 4  # of one variable
ATTEMPTS = 40
DEALT = 2  # entries that a seed takes from a shuffled deck, so that a run of seeds uses them all


class Statement(NamedTuple):
    name: str
    text: str
    reference: str
    entry: str  # by which failures are grouped


class Program(NamedTuple):
    dtype: str
    order: int  # of the highest derivative that is compared
    statements: list
    cases: list

    def mentions(self, name):
        """The statements that read a variable."""
        return [s for s in self.statements if s.name != name and name in words_in(s.text)]

    @property
    def results(self):
        """What nothing is sure to compute: a block's function may ignore an argument."""
        return [
            s.name
            for s in self.statements
            if all(reader.text.startswith("def ") for reader in self.mentions(s.name))
        ]

    @property
    def wrt(self):
        return [name for name in FLOATS if self.mentions(name)]

    def source(self, spelling="text"):
        lines = [getattr(s, spelling) for s in self.statements]
        body = "\n".join([*lines, f"return [{', '.join(self.results)}]"])
        return f"def program({', '.join(AXES)}):\n{indent(body, '    ')}"

    def up_to(self, last):
        """The program that computes just one of the statements."""
        kept = [last]
        for statement in reversed(self.statements):
            if statement is not last and any(statement.name in words_in(s.text) for s in kept):
                kept.insert(0, statement)
        return self._replace(statements=kept)


def words_in(text):
    return set(re.findall(r"(?<![\w.'])\w+", text))


def as_arrays(case):
    return {
        name: Array(bounds.point(x), (), FLOAT if name in FLOATS else INTEGER, True)
        for name, x in case.arrays.items()
    }


class MisfitError(Exception):
    """This draw does not suit the variables at hand."""


class Scope:
    """The floating variables that a statement may use, and all variables' values in each case.

    A case drops out when a statement refuses it, or leaves it undecided.
    """

    def __init__(self, names, values):
        self.names, self.values = list(names), values

    def shapes(self, name):
        return [values[name].shape for values in self.values]

    def broadcasts(self, name, to):
        """Whether it does so in all cases, and not because some length happens to be 1."""
        pairs = zip(self.shapes(name), self.shapes(to), strict=True)
        return all(own == other[len(other) - len(own) :] for own, other in pairs)

    def after(self, name, source):
        kept = []
        for number, values in enumerate(self.values):
            values = dict(values)
            try:
                exec(source, values)
            except (RefusedError, UndecidedError) as error:
                if number < ORDINARY:
                    raise MisfitError from error
                continue
            except (ValueError, IndexError) as error:
                raise MisfitError from error
            result = values[name]
            if result.size > MOST_ENTRIES or result.ndim > MOST_AXES:
                raise MisfitError
            kept.append(values)
        is_float = kept[0][name].kind == FLOAT
        return Scope([*self.names, name] if is_float else self.names, kept)


class Author:
    """Writes statements."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.numbers = rng, dtype, itertools.count(1)

    def statement(self, entry, scope, depth=0):
        """A statement and the scope after it. If the entry does not fit, another is taken."""
        name = f"z{next(self.numbers)}"
        attempt = 0
        while True:
            attempt += 1
            try:
                statement = self._attempt(name, entry, scope, depth, is_eager=attempt < 6)
                return statement, scope.after(name, statement.reference)
            except MisfitError:
                if attempt % (ATTEMPTS // 4 if isinstance(entry, Block) else ATTEMPTS) == 0:
                    entry = self.any_entry(depth)

    def any_entry(self, depth):
        if depth == 1 and self.rng.random() < 0.1:
            return self.rng.choice(BLOCKS)
        return self.rng.choice([entry for entry in ENTRIES if not isinstance(entry, Block)])

    def _attempt(self, name, entry, scope, depth, is_eager):
        words = self._operands(scope, is_eager)
        head, call, label = ("", ""), entry, entry
        if isinstance(entry, Block):
            head, call, label = self._function(entry, scope, words, depth), entry.call, entry.call
        if isinstance(call, str):
            text = twin = self._spell(call, words)
        else:
            (text, twin), label = [self._spell(each, words) for each in call], call[0]
        # PyTensor's vectorize computes both branches, and needs one length for all items.
        if "vectorize(" in text and re.search(r"ifelse\(|arange\(\(|> 0\]", head[0]):
            raise MisfitError
        # Whether a gradient is missing or is zero shows only in 0 * inf, so either will do.
        operands = [other for other in scope.names if other in words_in(head[0] + text)]
        twin = f"tied({', '.join([twin, *operands])})"
        return Statement(name, f"{head[0]}{name} = {text}", f"{head[1]}{name} = {twin}", label)

    def _operands(self, scope, is_eager):
        choose = self.rng.choice
        is_chained = is_eager and scope.names[-1] not in FLOATS and self.rng.random() < 0.9
        a = scope.names[-1] if is_chained else choose(scope.names)
        fitting = [name for name in scope.names if scope.broadcasts(name, a)]
        same = [name for name in fitting if scope.broadcasts(a, name)]
        words = {"a": a, "d": choose(scope.names), "dtype": repr(self.dtype)}
        for word, names in [("b", same), ("c", fitting)]:
            words[word] = choose([name for name in names if name != a] * 3 + [a])
        if ndim := len(scope.shapes(a)[0]):
            axis = self.rng.randrange(-ndim, ndim)
            several = tuple(sorted(self.rng.sample(range(ndim), min(2, ndim))))
            core = f"({','.join('pqr'[: ndim - 1])})"
            words |= {"axis": str(axis), "axes": str(choose([None, axis, axis, several]))}
            words["core"] = repr(f"{core},{core}->()")
        return words

    def _spell(self, template, words):
        def look_up(match):
            if match[1] not in words:
                if match[1] not in WORDS:
                    raise MisfitError
                words[match[1]] = self._spell(WORDS[match[1]], words)
            return words[match[1]]

        while "{" in template:
            template = re.sub(r"{([^{}]*)}", lambda m: self.rng.choice(m[1].split(";")), template)
        return re.sub(r"\$([a-z]+)", look_up, template)

    def _function(self, block, scope, words, depth):
        """Both spellings of a block's function."""
        number, inner = next(self.numbers), scope
        names = {key: key if key in AXES else f"{key}{number}" for key in block.parameters}
        for key, first in reversed(block.parameters.items()):
            inner = inner.after(names[key], f"{names[key]} = {self._spell(first, words)}")
        if block.is_closed:
            inner = Scope([name for name in inner.names if name in names.values()], inner.values)
        body = []
        for _ in range(self.rng.choice([1, 1, 2])):
            statement, inner = self.statement(self.any_entry(depth + 1), inner, depth + 1)
            body.append(statement)
        result, first = body[-1].name, next(iter(names.values()))
        words |= names | {"f": f"f{number}", "result": result}
        words["u"] = result if inner.broadcasts(result, first) else f"{result}.sum()"
        body = Program(self.dtype, 0, body, []).up_to(body[-1]).statements
        ending = f"return {self._spell(block.returns, words)}"
        head = f"def f{number}({', '.join(names.values())}):\n"
        return [
            head + indent("\n".join([*lines, ending]), "    ") + "\n"
            for lines in ([s.text for s in body], [s.reference for s in body])
        ]


def _dealt(position):
    rounds, place = divmod(position, len(ENTRIES))
    return random.Random(rounds).sample(ENTRIES, len(ENTRIES))[place]


def draw_program(seed):
    rng = random.Random(seed)
    dtype, order = rng.choice(["float32", "float64"]), rng.choice([0, 1, 1, 1, 1, 1, 1, 2])
    author = Author(rng, dtype)
    entries = [_dealt(DEALT * seed + i) for i in range(DEALT)]
    entries += [author.any_entry(0) for _ in range(rng.choice([0, 0, 1, 2]) * (order < 2))]
    rng.shuffle(entries)
    longest = 9 if any(isinstance(entry, Block) for entry in entries) else 70
    unit_axis = rng.choice([*"nmk", *[None] * 12])
    cases = draw_cases(np.random.default_rng(seed), dtype, unit_axis, longest)
    scope, statements = Scope(FLOATS, [reference.NAMES | as_arrays(case) for case in cases]), []
    with bounds.computing(limits=np.finfo(dtype)):
        for entry in entries:
            statement, scope = author.statement(entry, scope)
            statements.append(statement)
    return Program(dtype, order, statements, cases)
