"""Parsing of SMILES strings and RDKit molecules, and their scaffolds."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array

Molecule = Any  # an `rdkit.Chem.Mol`
ErrorMode = Literal["raise", "skip"]
_LISTED_ROW_COUNT = 20


def find_invalid_smiles(smiles: str | Molecule | Iterable[Any]) -> dict[int, str]:
    """Find the rows that `from_smiles` and `compute_scaffolds` omit under `errors="skip"`.

    Args:
        smiles: SMILES strings or RDKit molecules.

    Returns:
        A dict from each invalid row's index to the reason.

    Example:
        >>> ks.io.find_invalid_smiles(["CCO", "C("])
        {1: 'invalid SMILES syntax'}
    """
    reasons: dict[int, str] = {}
    for _ in parse_molecules(to_list(smiles), reasons):
        pass
    return reasons


def compute_scaffolds(
    smiles: str | Molecule | Iterable[Any], *, errors: ErrorMode = "raise"
) -> Array:
    """Compute each molecule's Bemis-Murcko scaffold, for `split_graphs(..., groups=)`.

    Args:
        smiles: SMILES strings or RDKit molecules.
        errors: As in `from_smiles`, so that the result has a row for each of its graphs.

    Returns:
        An array of canonical SMILES without stereochemistry; `""` for a molecule without rings.

    Example:
        >>> ks.io.compute_scaffolds(["Cc1ccccc1", "Oc1ccccc1", "CCO"]).tolist()
        ['c1ccccc1', 'c1ccccc1', '']
    """
    items = to_list(smiles)
    from rdkit import Chem
    from rdkit.Chem.Scaffolds import MurckoScaffold

    def compute_scaffold(molecule: Molecule) -> str:
        Chem.RemoveStereochemistry(molecule)
        get_smiles: Any = MurckoScaffold.MurckoScaffoldSmiles
        return str(get_smiles(mol=molecule))

    return np.fromiter(map(compute_scaffold, parse_molecules(items, make_log(errors))), object)


def to_list(smiles: Any) -> list[Any]:
    """Return the argument `smiles` as a non-empty list. Raise `ImportError` without RDKit."""
    try:
        from rdkit import Chem
    except ImportError as error:
        raise ImportError("Molecules need RDKit: `pip install keras-sinc[rdkit]`.") from error
    if isinstance(smiles, str | Chem.Mol):
        return [smiles]
    if not isinstance(smiles, Iterable) or getattr(smiles, "ndim", 1) != 1:
        raise TypeError(f"`smiles` must be a list or a column. Received: {type(smiles).__name__}.")
    if not (items := list(smiles)):
        raise ValueError("`smiles` is empty, but a dataset needs at least one molecule.")
    return items


def make_log(errors: ErrorMode) -> dict[int, str] | None:
    """Return the `reasons` argument of `parse_molecules` for the mode `errors`."""
    return {} if checks.validate_choice("errors", errors, ("raise", "skip")) == "skip" else None


def get_valid_rows(row_count: int, reasons: dict[int, str]) -> Array:
    """Return the indices below `row_count` that are not in `reasons`."""
    return np.delete(np.arange(row_count), np.array(list(reasons), int))


def warn_skipped(reasons: dict[int, str]) -> None:
    """Emit a warning that lists the first rows of `reasons`."""
    warnings.warn(
        f"Skipped {len(reasons)} invalid rows of `smiles`, starting with the indices "
        f"{list(reasons)[:_LISTED_ROW_COUNT]}. `ks.io.find_invalid_smiles` lists them all.",
        stacklevel=3,
    )


def parse_molecules(items: list[Any], reasons: dict[int, str] | None) -> Iterator[Molecule]:
    """Yield a new molecule per valid item. An invalid one is added to `reasons`, or else raises."""
    from rdkit import Chem, rdBase

    for row, item in enumerate(items):
        try:
            with rdBase.BlockLogs():
                molecule = _copy_molecule(item) if isinstance(item, Chem.Mol) else _parse_text(item)
        except ValueError as error:  # includes RDKit's `MolSanitizeException`
            if reasons is None:
                raise ValueError(
                    f"Row {row} of `smiles` (0-based) cannot be parsed: {error}. Correct the row, "
                    f'or pass `errors="skip"`. Received: {item!r}.'
                ) from None
            reasons[row] = str(error)
        else:
            yield molecule


def _copy_molecule(original: Molecule) -> Molecule:
    """Return a sanitized copy without explicit hydrogens, as if parsed from SMILES."""
    from rdkit import Chem

    if not original.GetNumAtoms():
        raise ValueError("the molecule has no atoms")
    molecule = Chem.RemoveHs(original)
    Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    Chem.AssignCIPLabels(molecule)
    return molecule


def _parse_text(text: Any) -> Molecule:
    from rdkit import Chem

    stripped = text.strip() if isinstance(text, str) else ""
    if not stripped:
        raise ValueError("the SMILES is missing")
    options: Any = Chem.SmilesParserParams()
    options.parseName = False  # otherwise "CC O" parses as ethane named "O"
    # RDKit would silently strip leading and trailing non-ASCII or control characters.
    is_ascii = stripped.isascii() and stripped.isprintable()
    molecule = Chem.MolFromSmiles(stripped, options) if is_ascii else None
    if molecule is None or not molecule.GetNumAtoms():
        options.sanitize = options.removeHs = False
        unsanitized = Chem.MolFromSmiles(stripped, options) if is_ascii else None
        problems = Chem.DetectChemistryProblems(unsanitized) if unsanitized else []
        raise ValueError(problems[0].Message() if problems else "invalid SMILES syntax")
    if any(symbol in stripped for symbol in "@/\\"):
        Chem.AssignCIPLabels(molecule)
    return molecule
