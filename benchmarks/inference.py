"""Table III of the paper: the inference time of its nine models on 1,000 graphs."""

import functools

import keras_sinc as ks
from benchmarks.timing import measure_ms
from keras_sinc.experiments import protocol, report
from keras_sinc.experiments.paper_models import build_paper_model
from keras_sinc_cli.settings import PAPER_MODELS, TITLES

EDGE_PROBS = (0.3, 0.5, 0.7)


def main() -> None:
    """Print a Markdown table. The times are independent of node weights and model weights."""
    datasets = [ks.datasets.unique_signature(protocol.TEST_SIZE, edge_prob=p) for p in EDGE_PROBS]
    grid = [["Model", *(f"p = {p}, ms" for p in EDGE_PROBS)]]
    for name in PAPER_MODELS:
        predict = build_paper_model(name).predict
        calls = (functools.partial(predict, g, protocol.BATCH_SIZE, verbose=0) for g in datasets)
        grid.append([TITLES[name], *(f"{measure_ms(call):.1f}" for call in calls)])
    print(report.format_markdown(grid))


if __name__ == "__main__":
    main()
