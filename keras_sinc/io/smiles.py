"""Conversion of SMILES strings to molecular graphs with RDKit."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_sinc.graph import Graph, GraphDataset
from keras_sinc.graph.fields import Array, gather_rows
from keras_sinc.io import encoding, molecules
from keras_sinc.io.encoding import Names, Reference
from keras_sinc.io.tabular.labels import encode_values


class _Feature(NamedTuple):
    """A numeric feature or, with `values`, a one-hot feature with a final "other" column."""

    name: str
    getter: Callable[[Any], Any]
    values: Sequence[Any] = ()


def _get_cip_code(atom_or_bond: Any) -> str:
    return str(atom_or_bond.GetProp("_CIPCode")) if atom_or_bond.HasProp("_CIPCode") else "none"


# Trained models depend on these names and their meaning. Values may be added to a category:
# `like` selects the values that it has columns for, and the others map to the last column.
_ELEMENTS = ("H", "B", "C", "N", "O", "F", "Na", "Si", "P", "S", "Cl", "K", "Se", "Br", "I")
_ATOM_FEATURES = (
    _Feature("element", lambda atom: atom.GetSymbol(), _ELEMENTS),
    _Feature("degree", lambda atom: atom.GetDegree(), range(5)),
    _Feature("hydrogens", lambda atom: atom.GetTotalNumHs(), range(4)),
    _Feature("hybridization", lambda atom: atom.GetHybridization().name, ("SP", "SP2", "SP3")),
    _Feature("chirality", _get_cip_code, ("none", "R", "S", "r", "s")),
    _Feature("charge", lambda atom: atom.GetFormalCharge()),
    _Feature("radical electrons", lambda atom: atom.GetNumRadicalElectrons()),
    _Feature("aromatic", lambda atom: atom.GetIsAromatic()),
    _Feature("in ring", lambda atom: atom.IsInRing()),
    _Feature("mass/100", lambda atom: atom.GetMass() / 100),
)
_BOND_FEATURES = (
    _Feature("bond", lambda b: b.GetBondType().name, ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")),
    _Feature("stereo", _get_cip_code, ("none", "E", "Z", "e", "z")),
    _Feature("conjugated", lambda bond: bond.GetIsConjugated()),
    _Feature("in ring", lambda bond: bond.IsInRing()),
)
_CHUNK_SIZE = 32  # molecules per chunk; larger chunks trigger full garbage collections


def from_smiles(
    smiles: str | molecules.Molecule | Iterable[Any],
    labels: Any = None,
    *,
    regression: bool | None = None,
    like: Reference = None,
    errors: molecules.ErrorMode = "raise",
) -> GraphDataset:
    """Convert SMILES strings to graphs of heavy atoms, with two directed edges per bond.

    All molecules have the same atom and bond features, listed in `feature_names` and
    `edge_feature_names`. Requires the `rdkit` extra.

    Args:
        smiles: SMILES strings or RDKit `Mol` objects: one, or `G` of them.
        labels: Classes `(G,)`, regression targets `(G,)` or `(G, T)`, or a dict of numeric arrays.
            NaN means unlabelled.
        regression: Whether the labels are regression targets. By default, integers are classes.
        like: Reference data or a trained model whose feature columns and classes to use.
        errors: `"raise"` names the first invalid row. `"skip"` omits invalid rows and their
            labels, with a warning; `find_invalid_smiles` returns their indices and reasons.

    Returns:
        A `GraphDataset` with a graph per valid row, whose nodes are in the order of the atoms.

    Example:
        >>> graphs = ks.io.from_smiles(["CCO", "C"], [0.5, 1.5])
        >>> [(graph.num_nodes, graph.num_edges) for graph in graphs]
        [(3, 4), (1, 0)]
    """
    items, reasons = molecules.to_list(smiles), molecules.make_log(errors)
    graph_label, class_names = encode_values("labels", labels, len(items), like, regression)
    graphs = convert_molecules(items, reasons, like)
    if graphs is None:
        raise ValueError(f"`smiles` has no valid row. Received: {items[0]!r} in row 0.")
    if reasons:
        molecules.warn_skipped(reasons)
        if graph_label is not None:
            graph_label = gather_rows(graph_label, molecules.get_valid_rows(len(items), reasons))
    return graphs._replace_fields({"graph_label": graph_label}, {}, class_names=class_names)


def convert_molecules(
    items: list[Any], reasons: dict[int, str] | None, like: Reference
) -> GraphDataset | None:
    """Return unlabelled graphs of the valid `items`, if any. See `molecules.parse_molecules`."""
    atom_features = _select_features(_ATOM_FEATURES, encoding.get_names(like, "feature_names"))
    bond_features = _select_features(_BOND_FEATURES, encoding.get_names(like, "edge_feature_names"))
    parsed = molecules.parse_molecules(items, reasons)
    batches = iter(lambda: list(itertools.islice(parsed, _CHUNK_SIZE)), [])
    chunks = [_encode_chunk(batch, atom_features, bond_features) for batch in batches]
    if not chunks:
        return None
    fields = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    sizes = {kind: fields.pop(kind) for kind in ("node", "edge")}
    return GraphDataset._from_validated(
        fields,
        sizes,
        feature_names=_get_column_names(atom_features),
        edge_feature_names=_get_column_names(bond_features),
    )


def _select_features(features: Sequence[_Feature], known_names: Names | None) -> Sequence[_Feature]:
    """Return `features` with only the categories that have a column in `known_names`."""
    if known_names is None:
        return features
    selected = [
        feature._replace(values=[v for v in feature.values if f"{feature.name}={v}" in known_names])
        for feature in features
    ]
    if _get_column_names(selected) != known_names:
        raise ValueError(f"`like` must have `from_smiles` features. Received: {known_names}.")
    return selected


def _encode_chunk(
    batch: list[Any], atom_features: Sequence[_Feature], bond_features: Sequence[_Feature]
) -> dict[str, Array]:
    atoms = [m.GetAtomWithIdx(i) for m in batch for i in range(m.GetNumAtoms())]
    bonds = [m.GetBondWithIdx(i) for m in batch for i in range(m.GetNumBonds())]
    endpoints = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.int32)
    return {
        "nodes": _encode_features(atom_features, atoms),
        "edges": _encode_features(bond_features, bonds).repeat(2, axis=0),
        "senders": endpoints.ravel(),
        "receivers": endpoints.reshape(-1, 2)[:, ::-1].ravel(),
        "node": np.array([molecule.GetNumAtoms() for molecule in batch]),
        "edge": np.array([2 * molecule.GetNumBonds() for molecule in batch]),
    }


def _encode_features(features: Sequence[_Feature], items: list[Any]) -> Array:
    blocks = []
    for _, getter, values in features:
        if values:
            indices = {value: i for i, value in enumerate(values)}
            codes = np.array([indices.get(value, len(values)) for value in map(getter, items)], int)
            blocks.append(encoding.to_one_hot(codes, len(values) + 1))
        else:
            blocks.append(np.fromiter(map(getter, items), np.float32)[:, None])
    return np.hstack(blocks)


def _get_column_names(features: Sequence[_Feature]) -> Names:
    return tuple(
        f"{name}={value}" if values else name
        for name, _, values in features
        for value in (*values, "other")
    )


def has_molecule_features(graph: Graph) -> bool:
    """Return whether `graph` has the atom and bond features of `from_smiles`."""
    names = {*(graph.feature_names or ()), *(graph.edge_feature_names or ())}
    return {"element=C", "hydrogens=0", "charge", "aromatic", "bond=SINGLE"} <= names


def rebuild_molecule(graph: Graph) -> molecules.Molecule:
    """Return a drawable molecule from the features. An element without a column becomes `*`."""
    from rdkit import Chem

    def decode_category(values: Any, names: Any, feature: str) -> list[str]:
        columns = [i for i, name in enumerate(names) if name.startswith(f"{feature}=")]
        return [names[columns[i]].partition("=")[2] for i in values[:, columns].argmax(axis=1)]

    molecule: Any = Chem.RWMol()
    names = graph.feature_names or ()
    categories = (decode_category(graph.nodes, names, name) for name in ("element", "hydrogens"))
    for row, element, hydrogens in zip(graph.nodes, *categories, strict=True):
        atom = Chem.Atom(element.replace("other", "*"))
        atom.SetFormalCharge(int(row[names.index("charge")]))
        atom.SetIsAromatic(bool(row[names.index("aromatic")]))
        atom.SetNumExplicitHs(int(hydrogens.replace("other", "4")))
        atom.SetNoImplicit(True)
        molecule.AddAtom(atom)
    bonds = decode_category(graph.edges, graph.edge_feature_names, "bond")
    for u, v, name in zip(graph.senders.tolist(), graph.receivers.tolist(), bonds, strict=True):
        if molecule.GetBondBetweenAtoms(u, v) is None:
            molecule.AddBond(u, v, getattr(Chem.BondType, name, Chem.BondType.SINGLE))
    Chem.SanitizeMol(molecule, catchErrors=True)
    return molecule
