"""Each layer's equation in dense float64 NumPy, written from its paper.

`x` is `(sender_x, receiver_x)`. `counts[u, v]` is the number of edges from v to u, or their summed
weight; `edges[u, v]` and `types[u, v]` are their features and their type. `w` maps a weight's path
within the layer, such as "query/kernel", to its value.
"""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def leaky_relu(x, slope=0.2):
    return np.where(x > 0, x, slope * x)


def dense(w, name, x):
    return x @ w[f"{name}/kernel"] + w.get(f"{name}/bias", 0)


def reduce(counts, messages, aggregator):
    """Reduce `messages[u, v]` over v."""
    messages = np.broadcast_to(messages, (*counts.shape, messages.shape[-1]))
    edges = counts[..., None]
    in_degrees, out_degrees = (np.abs(edges).sum(i) + ~edges.any(i) for i in (1, 0))
    total = (edges * messages).sum(1)
    if aggregator == "sum":
        result = total
    elif aggregator == "mean":
        result = total / in_degrees
    elif aggregator == "sym":
        result = (edges * messages / np.sqrt(in_degrees[:, None] * out_degrees)).sum(1)
    elif aggregator == "max":
        result = np.where(edges > 0, messages, -np.inf).max(1)
    elif aggregator == "min":
        result = np.where(edges > 0, messages, np.inf).min(1)
    else:
        squares = (messages - (total / in_degrees)[:, None]) ** 2
        result = np.sqrt(np.maximum((edges * squares).sum(1) / in_degrees, 1e-5))
    return np.where(edges.any(1), result, 0)


def add_loops(counts, add_self_loops):
    return counts + np.eye(*counts.shape) * add_self_loops


def select_by_type(values, types, count=3):
    """Return for each u and v the part of `values[v]` for the type of their edge."""
    if types is None:
        return values[None]
    return values.reshape(len(values), count, -1)[np.arange(len(values)), types]


def project_edges(w, edges):
    return 0 if edges is None else dense(w, "edge", edges)


def compute_context(w, x, counts, aggregators, types=None):
    aggregators = [aggregators] if isinstance(aggregators, str) else aggregators
    x = relu(dense(w, "context_hidden", x)) if "context_hidden/kernel" in w else x
    parts = np.split(dense(w, "context", x), len(aggregators), axis=1)
    return sum(
        reduce(counts, select_by_type(p, types), a) for p, a in zip(parts, aggregators, strict=True)
    )


def sinc(
    w,
    x,
    counts,
    aggregator="sum",
    context_aggregator="sum",
    sigma=relu,
    edges=None,
    types=None,
    **_,
):
    hidden = dense(w, "query", x[1])[:, None] + select_by_type(dense(w, "key", x[0]), types)
    hidden = hidden + project_edges(w, edges)
    if context_aggregator:
        hidden = hidden + compute_context(w, x[0], counts, context_aggregator, types)[:, None]
    slope = w.get("slope/alpha")
    activated = sigma(hidden) if slope is None else leaky_relu(hidden, slope)
    return reduce(counts, activated @ w["relation/kernel"], aggregator) + w.get("relation/bias", 0)


def sir(w, x, counts, **arguments):
    return sinc(w, x, counts, context_aggregator=None, **arguments)


def gcn(w, x, counts, add_self_loops=True, types=None, **_):
    x = x[0]
    if types is not None and not add_self_loops:
        return reduce(counts, select_by_type(dense(w, "linear", x), types), "sym") + w["bias"]
    if types is not None:  # the added loops are a fourth type
        degrees = np.abs(counts).sum(1)[:, None] + 1, np.abs(counts).sum(0)[None] + 1
        scale, h = 1 / np.sqrt(degrees[0] * degrees[1]), dense(w, "linear", x)
        loops = np.diag(scale)[:, None] * np.split(h, 4, axis=1)[3]
        return reduce(counts * scale, select_by_type(h, types, 4), "sum") + loops + w["bias"]
    return reduce(add_loops(counts, add_self_loops), dense(w, "linear", x), "sym") + w["bias"]


def sage(w, x, counts, aggregator="mean", normalize=False):
    if aggregator == "pool":
        aggregate = reduce(counts, relu(dense(w, "pool", x[0])), "max")
    else:
        aggregate = reduce(counts, x[0], aggregator)
    h = dense(w, "own", x[1]) + dense(w, "neighbors", aggregate)
    return h / np.linalg.norm(h, axis=1, keepdims=True) if normalize else h


def gin(w, x, counts, epsilon=0.0, edges=None, **_):
    messages = x[0] if edges is None else relu(x[0] + project_edges(w, edges))
    receiver_x = dense(w, "project", x[1]) if "project/kernel" in w else x[1]
    h = (1 + w.get("epsilon", epsilon)) * receiver_x + reduce(counts, messages, "sum")
    return dense(w, "out", relu(dense(w, "hidden", h)))


def _attend(w, counts, scores, values, concat=True, add_self_loops=True, return_weights=False, **_):
    weights = add_loops(counts, add_self_loops)[..., None] * np.exp(scores)
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
    if return_weights:
        return weights
    heads = np.einsum("uvh,vhd->uhd", weights, values)
    return (heads.reshape(len(heads), -1) if concat else heads.mean(1)) + w.get("bias", 0)


def gat(w, x, counts, heads=1, negative_slope=0.2, **arguments):
    values = dense(w, "linear", x[0]).reshape(len(x[0]), heads, -1)
    name = "receiver_linear" if "receiver_linear/kernel" in w else "linear"
    query = (dense(w, name, x[1]).reshape(len(x[1]), heads, -1) * w["query_attention"]).sum(-1)
    key = (values * w["key_attention"]).sum(-1)
    scores = leaky_relu(query[:, None] + key[None], negative_slope)
    return _attend(w, counts, scores, values, **arguments)


def gatv2(w, x, counts, heads=1, share_weights=False, edges=None, context_aggregator=None, **rest):
    key = dense(w, "key", x[0])
    hidden = dense(w, "key" if share_weights else "query", x[1])[:, None] + key[None]
    if context_aggregator:
        with_loops = add_loops(counts, rest.get("add_self_loops", True))
        hidden = hidden + compute_context(w, x[0], with_loops, context_aggregator)[:, None]
    hidden = (hidden + project_edges(w, edges)).reshape(*counts.shape, heads, -1)
    scores = (leaky_relu(hidden) * w["attention"]).sum(-1)
    return _attend(w, counts, scores, key.reshape(len(key), heads, -1), **rest)


def pna(
    w,
    x,
    counts,
    aggregators=("mean", "max", "min", "std"),
    scalers=("identity", "amplification", "attenuation"),
    delta=1.0,
    size_norm=False,
    edges=None,
):
    sender_x, x = x
    messages = (
        dense(w, "sender", sender_x)[None]
        + dense(w, "receiver", x)[:, None]
        + project_edges(w, edges)
    )
    aggregates = np.hstack([reduce(counts, messages, name) for name in aggregators])
    scale = np.log(np.maximum(counts.sum(1, keepdims=True), 1) + 1) / delta
    factors = {"identity": 1, "amplification": scale, "attenuation": 1 / scale}
    h = dense(w, "update", np.hstack([x, *(aggregates * factors[name] for name in scalers)]))
    return h / np.sqrt(len(x)) if size_norm else h


def egc(w, x, counts, aggregators=("sym",), heads=4, bases=4, add_self_loops=True):
    counts, messages = add_loops(counts, add_self_loops), dense(w, "basis", x[0])
    x = x[1]
    parts = np.stack([reduce(counts, messages, name) for name in aggregators], 1)
    parts = parts.reshape(len(x), len(aggregators), bases, -1)
    mix = dense(w, "combination", x).reshape(len(x), heads, len(aggregators), bases)
    return np.einsum("uhab,uabd->uhd", mix, parts).reshape(len(x), -1) + w["bias"]


def mpnn(w, x, counts, aggregator="sum", edges=None, **_):
    sender_h = dense(w, "project", x[0])
    h = dense(w, "receiver_project" if "receiver_project/kernel" in w else "project", x[1])
    matrices = np.broadcast_to(w["linear/kernel"], (*counts.shape, *w["linear/kernel"].shape))
    if edges is not None:
        bases = w["bases/kernel"].reshape(-1, *w["linear/kernel"].shape)
        matrices = matrices + np.einsum("uvk,kij->uvij", relu(dense(w, "edge", edges)), bases)
    aggregate = reduce(counts, np.einsum("vi,uvij->uvj", sender_h, matrices), aggregator)
    m, s = (
        np.split(dense(w, "gru_message", aggregate), 3, 1),
        np.split(dense(w, "gru_state", h), 3, 1),
    )
    update, reset = (1 / (1 + np.exp(-m[i] - s[i])) for i in (0, 1))
    return update * h + (1 - update) * np.tanh(m[2] + reset * s[2])


def cheb(w, x, counts, degree=2):
    laplacian = -reduce(counts, np.eye(len(counts)), "sym")
    polynomials = [np.polynomial.chebyshev.cheb2poly(row) for row in np.eye(degree + 1)]
    power = np.linalg.matrix_power
    terms = [sum(c * power(laplacian, k) for k, c in enumerate(p)) @ x[0] for p in polynomials]
    return dense(w, "linear", np.hstack(terms))


def gated(
    w, x, counts, aggregator="sum", context_aggregator="sum", edges=None, add_self_loops=False
):
    """The layer `Gated` of tests/layers/custom_layer.py."""
    assert edges is None or not add_self_loops
    counts = add_loops(counts, add_self_loops)
    sender_h, h = (dense(w, "first", rows) for rows in x)
    context = np.hstack(
        [reduce(counts, sender_h**2, name) for name in np.atleast_1d(context_aggregator)]
    )
    hidden = np.broadcast_to(sender_h[None] - h[:, None], (*counts.shape, h.shape[1]))
    parts = [hidden, np.broadcast_to(context[:, None], (*counts.shape, context.shape[1]))]
    messages = np.tanh(dense(w, "gate", np.concatenate(parts + [edges] * (edges is not None), -1)))
    return h + dense(
        w, "last", np.hstack([reduce(counts, messages, a) for a in np.atleast_1d(aggregator)])
    )


def mlp(w, x, counts):
    hidden = np.maximum(x[1] @ w["hidden/kernel"] + w["hidden/bias"], 0)
    return hidden @ w["out/kernel"] + w["out/bias"]
