"""End-to-end pipeline: GraphTensor TFRecords, `fit`, a .keras file, a SavedModel, and serving."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # TF-GNN needs `tf.keras` to be Keras 2; `keras` stays 3

import keras
import tensorflow as tf
import tensorflow_gnn as tfgnn

import keras_sinc as ks

SERVING_SCRIPT = """
import sys
sys.modules["keras_sinc"] = None  # as if it were not installed
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
# Node 0 receives the weights 1, -1 and 1. One of them equals their sum, so it is positive.
graph = {"nodes": [[0.0], [1.0], [-1.0], [1.0]], "senders": [1, 2, 3], "receivers": [0, 0, 0]}
print(f"Chance that node 0 is positive: {tf.sigmoid(model.serve(graph))[0, 0]:.4f}")
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=15)
args = parser.parse_args()
keras.utils.set_random_seed(0)

with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)

    # Write the files of a TF-GNN pipeline: a schema, and one record per graph.
    graphs = ks.datasets.unique_signature(320, min_nodes=5, max_nodes=30)
    with tf.io.TFRecordWriter(str(directory / "train.tfrecord")) as writer:
        for tensor in map(ks.io.to_graph_tensor, graphs):
            writer.write(tfgnn.write_example(tensor).SerializeToString())
    schema_path = str(directory / "schema.pbtxt")
    tfgnn.write_schema(tfgnn.create_schema_pb_from_graph_spec(tensor), schema_path)

    spec = tfgnn.create_graph_spec_from_schema_pb(tfgnn.read_schema(schema_path))
    records = tf.data.TFRecordDataset(directory / "train.tfrecord").shuffle(320, seed=0).batch(16)
    train = records.map(lambda batch: tfgnn.parse_example(spec, batch))

    graph = ks.GraphInput(node_features=1)
    h = ks.layers.SINCConv(16, activation="relu")(graph["nodes"], graph)
    model = ks.GraphModel(graph, keras.layers.Dense(1)(h), level="node")
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(train, epochs=args.epochs, verbose=2)

    model.save(directory / "model.keras")
    keras.saving.load_model(directory / "model.keras").export(directory / "served")
    command = [sys.executable, "-c", SERVING_SCRIPT, directory / "served"]
    print(subprocess.check_output(command, text=True))
