import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import keras_sinc as ks

pytestmark = pytest.mark.any_backend


def get_nonzero_features(names, row):
    return {name: round(float(value), 2) for name, value in zip(names, row, strict=True) if value}


def test_acetate_features():
    (graph,) = ks.io.from_smiles(" CC(=O)[O-]\t")
    assert (graph.senders.tolist(), graph.receivers.tolist()) == (
        [0, 1, 1, 2, 1, 3],
        [1, 0, 2, 1, 3, 1],
    )
    ones = ["element=O", "degree=1", "hydrogens=0", "hybridization=SP2", "chirality=none"]
    expected = dict.fromkeys(ones, 1) | {"charge": -1, "mass/100": 0.16}
    assert get_nonzero_features(graph.feature_names, graph.nodes[3]) == expected
    expected = {"bond=DOUBLE": 1, "stereo=none": 1, "conjugated": 1}
    assert [get_nonzero_features(graph.edge_feature_names, row) for row in graph.edges[2:4]] == [
        expected
    ] * 2


def test_stereochemistry_rare_elements_and_single_atoms():
    alanine, butene, gold = ks.io.from_smiles(["N[C@@H](C)C(=O)O", "C/C=C/C", "[Au]"])
    assert "chirality=S" in get_nonzero_features(alanine.feature_names, alanine.nodes[1])
    assert "stereo=E" in get_nonzero_features(butene.edge_feature_names, butene.edges[2])
    assert "element=other" in get_nonzero_features(gold.feature_names, gold.nodes[0])
    assert gold.num_edges == 0


@given(st.sampled_from(["C[C@H](O)c1ccccc1", "F/C=C\\Cl", "[Na+].[O-]C#N"]), st.integers(1, 999))
def test_equivalent_smiles_give_equal_graphs(smiles, seed):
    (equivalent,) = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, seed)
    first, second = (
        sorted(np.hstack([g.nodes[g.senders], g.edges, g.nodes[g.receivers]]).tolist())
        for g in ks.io.from_smiles([smiles, equivalent])
    )
    assert first == second


def test_label_encoding():
    def encode_labels(values, **arguments):
        return ks.io.from_smiles(["C", "O"], values, **arguments).fields["graph_label"]

    assert encode_labels(pd.Series([0.5, -2], index=[9, 3])).tolist() == [0.5, -2]
    assert encode_labels([7, 3], regression=True).tolist() == [7, 3]
    assert encode_labels(["b", "b"], like=ks.io.from_smiles(["C", "N"], ["a", "b"])).tolist() == [
        1,
        1,
    ]
    table = pd.DataFrame({"a": [1, None], "b": [0, 1]})
    np.testing.assert_array_equal(encode_labels(table), [[1, 0], [np.nan, 1]])
    np.testing.assert_array_equal(encode_labels(dict(table))["a"], [1, np.nan])
    with pytest.raises(ValueError, match="`labels` must have 2 rows"):
        encode_labels([1])


@pytest.mark.parametrize("smiles", ["C1CC", "CC O", "", np.nan, "C(C)(C)(C)(C)C", "CCé", "CC\nO"])
def test_invalid_smiles_error_reports_row(smiles, capfd):
    with pytest.raises(ValueError, match="Row 300 of `smiles`") as error:
        ks.io.from_smiles(["C"] * 300 + [smiles])
    assert repr(smiles) in str(error.value)
    assert not capfd.readouterr().err


def test_missing_rdkit_raises_import_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ImportError, match=r"keras-sinc\[rdkit\]"):
        ks.io.from_smiles("C")


def test_pseudoasymmetric_stereoisomers_differ():
    first, second = ks.io.from_smiles(["C[C@H]1CC[C@@H](O)CC1", "C[C@H]1CC[C@H](O)CC1"])
    columns = np.flatnonzero((first.nodes != second.nodes).any(axis=0))
    assert [first.feature_names[index] for index in columns] == ["chirality=r", "chirality=s"]
