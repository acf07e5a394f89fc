"""`keras-sinc train`: selection of one model among a few configurations, on validation data."""

from pathlib import Path

import keras
import numpy as np

from keras_sinc import GraphModel, HeteroGraph
from keras_sinc.experiments import report
from keras_sinc.experiments.comparison import ensemble, outputs, run
from keras_sinc.experiments.comparison.source import Source
from keras_sinc.experiments.comparison.splitting import SplitPlan
from keras_sinc.experiments.comparison.store import Store
from keras_sinc.experiments.comparison.task import SAMPLE_SIZE, Split, Task, predict_rows
from keras_sinc.experiments.comparison.training import BATCH_SIZE, Candidate
from keras_sinc.experiments.jobs import count_parameters
from keras_sinc.experiments.storage import Record
from keras_sinc.graph import as_dataset
from keras_sinc.graph.fields import Array
from keras_sinc.io.atomic import write_atomically
from keras_sinc_cli.settings import Settings

_FILES = ("results.json", "model.keras", "predictions.csv", "table.md", "plot.png", "skipped.csv")
_MAX_STEP_COUNT = 10_000  # per configuration, unless that leaves fewer than `_MIN_EPOCHS`
_MIN_EPOCHS = 10
_MIN_DEEP_LABELS_PER_FEATURE = 8

_SHALLOW = Settings(epochs=200, depth=2, rate=1e-2, dropout=0.5, normalization="layer")
_DEFAULT = _SHALLOW._replace(epochs=150, depth=4, dropout=0.2)
_NARROW = _DEFAULT._replace(depth=6, units=32, rate=5e-3, dropout=0.8)
_POOLED = Settings(epochs=200, depth=4, dropout=0.0)
CANDIDATES = {  # by the kind of data, and by name
    "node": {
        "default": Candidate("sinc", _DEFAULT, "auto", "auto"),
        "smooth": Candidate("sinc", _NARROW, "auto", 1.0),
        "shallow": Candidate("sinc", _SHALLOW._replace(epochs=100), "auto"),
        "deep": Candidate("sinc", Settings(900, 12, 32, 2e-2, 0.1), 0.1),
        # Only for nodes without features, since it cannot score other nodes well.
        "embeddings": Candidate("sinc", _DEFAULT._replace(epochs=100), 0.0, "auto", True),
    },
    "database": {
        "two-hop": Candidate("sinc", _SHALLOW._replace(epochs=100, units=32, dropout=0.1), "auto"),
        "one-hop": Candidate("sinc", _SHALLOW._replace(epochs=100, units=32, depth=1), "auto"),
    },
    "graph": {
        "mean": Candidate("sinc", _POOLED),
        "sum": Candidate("sinc", _POOLED._replace(readout="sum")),
        "sum-layer": Candidate("sinc", Settings(150, 3, 64, 1e-2, 0.1, "layer", "sum")),
    },
}


def open_store(directory: Path) -> Store:
    """Return `directory` as the output directory of `train`."""
    names = tuple(name for level in CANDIDATES.values() for name in level)
    return Store(directory, "keras-sinc train", 1, _FILES, names)


def select_model(
    task: Task,
    source: Source,
    plan: SplitPlan,
    directory: Path,
    *,
    epochs: int | None = None,
    overwrite: bool = False,
    job_count: int = 1,
) -> None:
    """Train the configurations missing from `directory`, and write the outputs of the best.

    Args:
        task: The labelled data and its metric.
        source: The data with its ids and skipped rows.
        plan: A plan with one split.
        directory: The output directory.
        epochs: The epochs of every configuration. By default, they depend on the data's size.
        overwrite: Whether to delete the outputs of an earlier run.
        job_count: The maximum number of parallel processes.
    """
    (split,) = plan.splits
    step_count = 1 if task.level == "node" else -(-len(split["train"]) // BATCH_SIZE)
    if task.times is not None:  # a step on a sample is several times slower than one on molecules
        step_count = 5 * -(-len(split["train"]) // SAMPLE_SIZE)
    kind = "database" if isinstance(task.data, HeteroGraph) else task.level
    limit = max(_MAX_STEP_COUNT // step_count, _MIN_EPOCHS)
    candidates = {
        name: c._replace(
            settings=c.settings._replace(epochs=epochs or min(c.settings.epochs, limit))
        )
        for name, c in CANDIDATES[kind].items()
        if _is_applicable(name, task, split)
    }
    store = open_store(directory)
    configurations = {name: candidate.to_record() for name, candidate in candidates.items()}
    setup = {"split": plan.description, "configurations": configurations, "seed": plan.first_seed}
    plan = plan._replace(identity=plan.splits)
    with store.complete_runs(candidates, task, plan, setup, overwrite, job_count) as runs:
        records = {name: record for name, (record,) in runs.items()}
        best, model, values = _select_best(store, records, candidates, task, split)
        with write_atomically(directory / "model.keras") as temporary_path:
            model.save(temporary_path)
        scores = {s: task.compute_score(split[s], values[split[s]]) for s in ("val", "test")}
        records[best] = scores | {"parameters": count_parameters(model)}
        grid = [["Configuration", "Parameters", f"Validation {task.metric}", f"Test {task.metric}"]]
        for name, record in records.items():
            test = f"{record['test']:.4f}" if name == best else ""
            grid.append([name, str(record["parameters"]), f"{record['val']:.4f}", test])
        table = f"{plan.format_summary()}\n\n{report.format_markdown(grid)}\n"
        (directory / "table.md").write_text(table, encoding="utf-8")
        run.write_row_outputs(directory, values, task, source, plan)
        outputs.plot_test_results(task, split["test"], values, directory / "plot.png")
    print(f"\n{table}\nBest in validation: {best}. {store.format_written_files()}")


def _is_applicable(name: str, task: Task, split: Split) -> bool:
    nodes = as_dataset(task.data).fields["nodes"]
    if name == "embeddings":
        return bool((nodes == nodes[0]).all())
    return name != "deep" or len(split["train"]) > _MIN_DEEP_LABELS_PER_FEATURE * nodes.shape[1]


def _select_best(
    store: Store,
    records: dict[str, Record],
    candidates: dict[str, Candidate],
    task: Task,
    split: Split,
) -> tuple[str, GraphModel, Array]:
    """Return the name, model and outputs of the best mean of the leading models in validation."""
    ranking = sorted(records, key=lambda name: -task.sign * records[name]["val"])
    nestable = [name for name in ranking if not candidates[name].node_embeddings]
    is_nestable = ranking[0] in nestable and not isinstance(task.data, HeteroGraph)
    ranking = nestable if is_nestable else ranking[:1]
    models = {name: keras.saving.load_model(store.get_model_path(name)) for name in ranking}
    totals = np.cumsum([predict_rows(model, task.data) for model in models.values()], axis=0)
    means = [total / (i + 1) for i, total in enumerate(totals)]
    scores = [task.sign * task.compute_score(split["val"], mean[split["val"]]) for mean in means]
    members = ranking[: int(np.argmax(scores)) + 1]
    model = models[ranking[0]]
    if len(members) > 1:
        model = ensemble.average_models({name: models[name] for name in members})
        model.compile("adam", task.make_loss())  # the loss declares whether outputs are logits
        model.optimizer.build(model.trainable_variables)  # loading expects its variables
    return " + ".join(members), model, means[len(members) - 1]
