"""Benchmark of the calls whose cost could grow with something other than the size of the job."""

import argparse
import time
from collections.abc import Callable

import keras
import numpy as np

import keras_sinc as ks
from benchmarks.measure import get_peak_rss_mb, run_in_subprocess
from benchmarks.timing import Timer, measure_ms


def make_graph(node_count: int, edge_count: int, type_count: int = 0) -> ks.Graph:
    """Return a random directed graph with 16 features, and uniformly random edge types."""
    rng = np.random.default_rng(node_count)
    return ks.Graph(
        rng.standard_normal((node_count, 16), np.float32),
        *rng.integers(node_count, size=(2, edge_count)),
        edge_types=rng.integers(type_count, size=edge_count) if type_count else None,
        node_labels=rng.integers(2, size=node_count),
    )


def measure_step_ms(graph: ks.Graph) -> float:
    """Return the duration of one full-batch training step of a two-block `GNN`."""
    model, timer = ks.GNN(1, depth=2), Timer()
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", timer.record_iteration())
    )
    model.fit(graph, epochs=10**6, callbacks=[stop], verbose=0)
    return timer.median_ms


def time_edge_types() -> str:
    """Compare 237 edge types with one, at a tenth of the size of FB15k-237."""
    one, many = (measure_step_ms(make_graph(1450, 27_200, count)) for count in (1, 237))
    return f"A step with 237 edge types: {many:.0f} ms, {many / one:.1f} times one type"


def time_knowledge_graph() -> str:
    """Train on a graph of the size of FB15k-237, with reverse edges."""
    step_ms = measure_step_ms(make_graph(14_541, 272_115, 237).to_undirected())
    return f"FB15k-237's size: {step_ms:.0f} ms a step, peak {get_peak_rss_mb() / 1024:.1f} GB"


def time_predict_loop() -> str:
    """Predict 200 graphs of 10 to 5,000 nodes one by one, and count the compiled shapes."""
    rng, shapes = np.random.default_rng(0), set()

    class ShapeRecorder(ks.GNN):
        def predict_step(self, *args: object) -> object:
            shapes.add(str(keras.tree.map_structure(lambda x: x.shape, args[-1])))
            return super().predict_step(*args)

    model, sizes = ShapeRecorder(1, depth=2), (10 * 500 ** rng.random(200)).astype(int)
    graphs = [make_graph(size, int(size * rng.uniform(2, 10))) for size in sizes]
    start = time.perf_counter()
    for graph in graphs:
        model.predict(graph, verbose=0)
    return f"200 predict calls: {time.perf_counter() - start:.0f} s, {len(shapes)} traced shapes"


def time_embed() -> str:
    """Compare a repeated `embed` with a repeated `predict`."""
    model, graph = ks.GNN(1, depth=2), make_graph(3000, 15_000)
    predict_ms = measure_ms(lambda: model.predict(graph, verbose=0))
    embed_ms = measure_ms(lambda: model.embed(graph))
    return f"A repeated embed: {embed_ms:.0f} ms; a repeated predict: {predict_ms:.0f} ms"


JOBS: dict[str, Callable[[], str]] = {
    "edge-types": time_edge_types,
    "knowledge-graph": time_knowledge_graph,
    "predict-loop": time_predict_loop,
    "embed": time_embed,
}


def main() -> None:
    """Run each job in a new process, and print its result."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    for name in parser.parse_args().jobs:
        print(run_in_subprocess(JOBS[name]), flush=True)


if __name__ == "__main__":
    main()
