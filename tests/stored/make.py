"""A script that stores a model in the current format: `python -m tests.stored.make KIND`."""

import sys
from pathlib import Path

import numpy as np

from keras_sinc.saving.record import FORMAT_VERSION
from tests import helpers
from tests.saving.test_saving import GRAPHS, MODELS

if __name__ == "__main__":
    path = Path(__file__).parent / f"{FORMAT_VERSION}-{sys.argv[1]}.keras"
    if path.exists():
        sys.exit(f"{path} exists, and later releases must load it unchanged.")
    model = MODELS[sys.argv[1]]()
    model.compile("adam", helpers.make_logit_loss(), metrics=["accuracy"])
    model.fit(GRAPHS, epochs=2, verbose=0)
    model.save(path)
    x = helpers.make_unpadded_batch(GRAPHS[:4])
    np.savez(path.with_suffix(".npz"), outputs=helpers.to_numpy(model(x)), **x)
