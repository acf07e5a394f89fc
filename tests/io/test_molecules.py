import numpy as np
import pytest

import keras_sinc as ks

Chem = pytest.importorskip("rdkit.Chem")
pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("text", ["C[C@H](N)C(=O)O", "F/C=C\\F", "c1cc[nH]c1", "[Na+].[Cl-]"])
def test_mol_objects_equal_their_smiles(text):
    molecules = [
        Chem.MolFromSmiles(text),
        Chem.AddHs(Chem.MolFromSmiles(text)),
        Chem.MolFromSmiles(text, sanitize=False),
    ]
    before = [molecule.ToBinary() for molecule in molecules]
    np.testing.assert_equal(
        ks.io.from_smiles(molecules).fields, ks.io.from_smiles([text] * 3).fields
    )
    ks.io.compute_scaffolds(molecules)
    assert [molecule.ToBinary() for molecule in molecules] == before


def test_skipped_rows_keep_labels_and_scaffolds_aligned():
    pentavalent = Chem.MolFromSmiles("CC(C)(C)(C)C", sanitize=False)
    rows = ["C(", "CCO", None, pentavalent, "Cc1ccccc1"]
    with pytest.warns(UserWarning, match=r"\[0, 2, 3\]"):
        graphs = ks.io.from_smiles(rows, [0.5, 1.5, 2.5, 3.5, 4.5], errors="skip")
    assert graphs.sizes["node"].tolist() == [3, 7]
    assert graphs.fields["graph_label"].tolist() == [1.5, 4.5]
    assert ks.io.compute_scaffolds(rows, errors="skip").tolist() == ["", "c1ccccc1"]
    reasons = ks.io.find_invalid_smiles(rows)
    assert "syntax" in reasons[0] and "missing" in reasons[2] and "valence" in reasons[3]
    with pytest.raises(ValueError, match="Row 0"):
        ks.io.compute_scaffolds(rows)
    with pytest.raises(ValueError, match="no valid row"):
        ks.io.from_smiles(["C("], errors="skip")


def test_stereoisomers_share_a_scaffold():
    isomers = ["C1CC[C@H]2CCCC[C@@H]2C1", "C1CC[C@@H]2CCCC[C@@H]2C1", "c1ccccc1/C=C/c1ccccc1"]
    scaffolds = ks.io.compute_scaffolds([*isomers, "c1ccccc1/C=C\\c1ccccc1"])
    assert scaffolds[0] == scaffolds[1] != scaffolds[2] == scaffolds[3]
