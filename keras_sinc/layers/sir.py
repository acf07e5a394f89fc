"""SIR-GCN."""

from typing import Any

from keras_sinc.layers.graph_layer import register
from keras_sinc.layers.sinc import SINCConv


@register
class SIRConv(SINCConv):
    r"""SIR-GCN ([Lim et al. 2024](https://arxiv.org/abs/2403.12529)): `SINCConv` without context.

    $$h^*_u = \bigoplus_{v \in N(u)} W_R \, \sigma(W_Q h_u + b_Q + W_K h_v) + b_R$$

    Args:
        units: The width of the output.
        **kwargs: The arguments of `SINCConv`, but for those of the context.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.SIRConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    config_names = ("hidden_units", "aggregator", "message_activation", "dropout")

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, context_aggregator=None, context_units=None, **kwargs)
