"""The outputs and labels that a scorer, that is, a loss or a metric, expects."""

from typing import Any, Literal, NamedTuple

import keras
import numpy as np

from keras_sinc.layers import PairScore
from keras_sinc.metrics import BalancedAccuracy, RocAuc
from keras_sinc.training import keras_compat

OutputKind = Literal["raw", "logits", "probabilities"] | None  # "raw": there is no activation
# "classes" is "ids" or "one-hot". "exact" is values that the outputs must equal.
LabelKind = Literal["ids", "one-hot", "classes", "binary", "values", "exact"] | None
EntryMasking = Literal["flatten", "weight", "zero"] | None  # see `masked_rows.mask_entries`

_THRESHOLDED = (
    "BinaryAccuracy BinaryIoU FBetaScore Precision Recall "
    "TruePositives TrueNegatives FalsePositives FalseNegatives"
)
_PROBABILITIES_ONLY = (
    "PrecisionAtRecall RecallAtPrecision SensitivityAtSpecificity SpecificityAtSensitivity "
    "KLDivergence CategoricalGeneralizedCrossEntropy Dice Tversky"
)
# These mix or count rows, so they are probed with padding like custom scorers.
_CROSS_ROW = "Circle Dice Tversky R2Score"
_ENTRY_MASKING: dict[EntryMasking, str] = {
    "flatten": "BinaryCrossentropy BinaryFocalCrossentropy BinaryAccuracy MeanSquaredError "
    "MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredLogarithmicError "
    "RootMeanSquaredError Huber LogCosh LogCoshError Poisson Hinge SquaredHinge",
    "weight": "AUC",
    "zero": "FBetaScore Precision Recall TruePositives FalsePositives FalseNegatives",
}
_ALIASES = {"bce": "binarycrossentropy", "kld": "kldivergence"}


class ScorerSpec(NamedTuple):
    """The requirements of a loss or a metric. `None` means unconstrained or unknown."""

    name: str
    is_rowwise: bool = False  # whether it is known to score each row independently
    outputs: OutputKind = None
    labels: LabelKind = None
    entry_masking: EntryMasking = None

    @property
    def is_regression(self) -> bool:
        """Whether the labels are known to be regression targets."""
        return self.labels == "values" and "hinge" not in self.name.lower()


def get_scorer_name(scorer: Any) -> str:
    """Return the name of a loss or metric instance, or of a function."""
    return str(getattr(scorer, "name", None) or getattr(scorer, "__name__", scorer))


def infer_spec(scorer: Any, width: int) -> ScorerSpec:
    """Return the spec of a loss or a metric, as an object or a function, for `width` outputs."""
    name = getattr(scorer, "__name__", type(scorer).__name__)
    outputs: OutputKind = None
    if isinstance(scorer, BalancedAccuracy | RocAuc):
        if width > 1 and isinstance(scorer, BalancedAccuracy):
            return ScorerSpec(name, True, None, "classes")
        outputs = "logits" if scorer.from_logits else "probabilities"
        return ScorerSpec(name, True, outputs, "binary", "weight" if width > 1 else None)
    bases = [scorer] if hasattr(scorer, "__name__") else type(scorer).__mro__
    keras_names = {
        _ALIASES.get(key := base.__name__.lower().replace("_", ""), key)
        for base in bases
        if (getattr(base, "__module__", None) or "").startswith("keras.")
    } - {"loss", "metric", "mean", "meanmetricwrapper", "lossfunctionwrapper", "kerassaveable"}
    if not keras_names:
        return ScorerSpec(name)

    def is_any_of(names: str) -> bool:
        return not keras_names.isdisjoint(names.lower().split())

    all_names = " ".join(keras_names)
    config = scorer.get_config() if hasattr(scorer, "get_config") else {}
    if is_any_of(_PROBABILITIES_ONLY):
        outputs = "probabilities"
    elif "crossentropy" in all_names or is_any_of("AUC"):
        from_logits = config.get("from_logits", keras_compat.is_from_logits(scorer))
        outputs = "logits" if from_logits else "probabilities"
    elif is_any_of(_THRESHOLDED):
        threshold = config.get("thresholds", config.get("threshold", 0.5))
        uses_argmax = config.get("top_k") or (is_any_of("FBetaScore") and width > 1)
        if threshold is not None or not uses_argmax:
            outputs = "probabilities" if threshold is None or np.any(threshold) else "logits"

    labels: LabelKind = "exact" if is_any_of("Accuracy IoU") else "values"
    if "sparse" in all_names or "generalized" in all_names or config.get("sparse_y_pred") is False:
        labels = "ids" if config.get("sparse_y_true", True) else "one-hot"
    elif "categorical" in all_names:
        labels = "one-hot"
    elif outputs is not None or is_any_of(_THRESHOLDED):
        labels = "binary"
    is_rowwise = bases[0].__module__.startswith("keras.") and not is_any_of(_CROSS_ROW)
    masking = next((mode for mode, names in _ENTRY_MASKING.items() if is_any_of(names)), None)
    mixes_columns = config.get("top_k") or (is_any_of("FBetaScore") and config["threshold"] is None)
    if width == 1 or not is_rowwise or mixes_columns or config.get("axis", -1) != -1:
        masking = None
    return ScorerSpec(name, is_rowwise, outputs, labels, masking)


def infer_output_kind(layer: keras.Layer) -> OutputKind:
    """Return the kind of output of a `Dense` or `PairScore` layer, from its activation."""
    if layer.activation in (keras.activations.sigmoid, keras.activations.softmax):
        return "probabilities"
    return "raw" if layer.activation is keras.activations.linear else None


def infer_output_kinds(network: keras.Model) -> dict[str, OutputKind]:
    """Return the kind of each output of a Functional model."""
    heads = [layer for layer in network.layers if type(layer) in (keras.layers.Dense, PairScore)]
    kinds = {id(layer.output): infer_output_kind(layer) for layer in heads}
    outputs = network.output if isinstance(network.output, dict) else {"": network.output}
    return {name: kinds.get(id(output)) for name, output in outputs.items()}
