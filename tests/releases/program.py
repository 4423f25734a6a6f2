"""Runs the cases on whichever evenfeed Python finds, and prints a digest of every result."""

import hashlib
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import evenfeed as ef
from tests.releases.cases import all_cases


def digests(tree, path=""):
    """A line for each leaf, in order, with all that a user's program could tell of it."""
    if isinstance(tree, dict | list | tuple | Iterator):
        yield f"{path}: {type(tree).__name__}"
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from digests(branch, f"{path}/{key}")
    elif isinstance(tree, np.ndarray | np.generic):
        form = type(tree).__name__, tree.dtype, tree.shape, tree.flags.carray
        yield f"{path}: {form} {hashlib.sha256(tree.tobytes()).hexdigest()[:20]}"
    else:
        yield f"{path}: {hashlib.sha256(tree).hexdigest() if type(tree) is bytes else repr(tree)}"


def outcome(case):
    """An error is a result too, and so is each distinct warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ef.EvenfeedWarning)
        try:
            lines = list(digests(case()))
        except ef.EvenfeedError as error:
            lines = [f"{type(error).__name__}: {error} {getattr(error, '__notes__', '')}"]
    return lines + sorted({f"Warning: {each.message}" for each in caught})


def main(inputs, shared, rounds):
    cases = all_cases(Path(inputs), Path(shared) if shared else None, int(rounds))
    results = {name: outcome(case) for name, case in cases.items()}
    json.dump({"package": ef.__file__, "results": results}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
