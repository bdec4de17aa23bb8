"""What layers compute, in plain numpy. Nothing here rounds to 16 bits."""

from typing import NamedTuple

import numpy as np

# Keys closer than this, relative to the best, may be ordered either way by a right implementation.
NEAR_TIE = 2e-4


class Routing(NamedTuple):
    ids: np.ndarray
    weights: np.ndarray
    # The tokens whose ids could change with the rounding of their logits.
    is_fragile: np.ndarray


def sigmoid(x):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def softmax(x):
    exp = np.exp(x - x.max(axis=1, keepdims=True))
    return exp / exp.sum(axis=1, keepdims=True)


def sqrt_softplus(x):
    return np.sqrt(np.logaddexp(x, 0))


def swiglu(gate_up):
    gate, up = np.split(gate_up, 2, axis=1)
    return gate * sigmoid(gate) * up


def rms_norm(x, gain, epsilon):
    return x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + epsilon) * gain


def _best(keys, count):
    """Returns the best `count` columns, lowest index first among equals, and the near ties."""
    order = np.argsort(-keys, axis=1, kind="stable")
    best = np.take_along_axis(keys, order[:, : count + 1], axis=1)
    gaps = best[:, :-1] - best[:, 1:]
    return order[:, :count], ((gaps > 0) & (gaps < NEAR_TIE * np.abs(best[:, :1]))).any(axis=1)


def weigh(scores, ids, *, epsilon=None, least_sum=None):
    """Takes the scores of valid ids. An `epsilon` or a `least_sum` renormalises them."""
    ids = np.where((ids >= 0) & (ids < scores.shape[1]), ids, -1)
    weights = np.take_along_axis(scores, ids, axis=1).astype(np.float64) * (ids >= 0)
    if epsilon is not None or least_sum is not None:
        total = np.maximum(weights.sum(axis=1, keepdims=True) + (epsilon or 0), least_sum or 0)
        weights = np.divide(weights, total, out=np.zeros_like(weights), where=total != 0)
    return Routing(ids, weights, np.zeros(len(ids), bool))


def lookup(table, indices):
    is_valid = (indices >= 0) & (indices < len(table))
    return np.where(is_valid[:, None], table[indices * is_valid], -1)


def route_by_logits(logits, top_k, score):
    ids, is_fragile = _best(logits, top_k)
    return Routing(ids, score(np.take_along_axis(logits, ids, axis=1)), is_fragile)


def route(logits, top_k, *, score=softmax, bias=0, groups=None, **renormalization):
    """`groups` is (how many are kept, how many there are, how many keys score one)."""
    scores = score(logits.astype(np.float32))
    keys = scores + np.float32(bias)
    is_fragile = False
    if groups:
        keep, count, top = groups
        size = keys.shape[1] // count
        leaders = np.sort(keys.reshape(len(keys), count, size), axis=2)[:, :, -top:]
        kept, is_fragile = _best(leaders.sum(axis=2), keep)
        is_kept = (np.arange(keys.shape[1])[:, None] // size == kept[:, None, :]).any(axis=2)
        keys = np.where(is_kept, keys, -np.inf)
    ids, is_near_tie = _best(keys, top_k)
    return weigh(scores, ids, **renormalization)._replace(is_fragile=is_fragile | is_near_tie)


def drop_light_slots(routing, threshold):
    is_near = (np.abs(routing.weights - threshold) < NEAR_TIE * threshold).any(axis=1)
    ids = np.where(routing.weights >= threshold, routing.ids, -1)
    return Routing(ids, routing.weights, routing.is_fragile | is_near)


def pass_tokens(x, routing, num_experts):
    """What the ids past the experts add, which compute nothing."""
    return x * np.sum(routing.weights * (routing.ids >= num_experts), axis=1, keepdims=True)


def mix(x, routing, num_experts, expert, weights_on_input=False):
    """Sums `expert(e, rows)` over each token's valid slots, by their weights."""
    output = np.zeros(x.shape)
    for e in range(num_experts):
        tokens, slots = np.nonzero(routing.ids == e)
        weights, rows = routing.weights[tokens, slots, None], x[tokens]
        terms = expert(e, weights * rows) if weights_on_input else weights * expert(e, rows)
        np.add.at(output, tokens, terms)
    return output


def feed_forward_experts(tensors, routing, activation=swiglu, first="gate_up"):
    def expert(e, rows):
        return activation(rows @ tensors[first][e].T) @ tensors["down"][e].T

    return mix(tensors["hidden_states"], routing, len(tensors["down"]), expert)


def given_routing(tensors):
    ids = tensors["topk_ids"]
    return Routing(ids, tensors["topk_weights"], np.zeros(len(ids), bool))


def route_model(config, tensors):
    """The routing of a Hugging Face model's block, with the routed scale in its weights."""
    if "topk_ids" in tensors:
        return given_routing(tensors)
    logits = tensors.get("router_logits")
    if logits is None:
        logits = tensors["hidden_states"] @ tensors["gate"].T
    top_k = config["num_experts_per_tok"]
    renormalize = config["model_type"] == "mixtral" or config["norm_topk_prob"]
    if config["model_type"] != "deepseek_v3":
        return route(logits, top_k, epsilon=0 if renormalize else None)
    routing = route(
        logits,
        top_k,
        score=sigmoid,
        bias=tensors["gate_bias"],
        groups=(config["topk_group"], config["n_group"], 2),
        epsilon=1e-20 if renormalize else None,
    )
    return routing._replace(weights=routing.weights * config["routed_scaling_factor"])


def model_block(tensors, routing):
    """A Hugging Face model's block: routed experts, and shared ones where it has them."""
    x = tensors["hidden_states"]
    output = feed_forward_experts(tensors, routing)
    if "shared_down" in tensors:
        shared = swiglu(x @ tensors["shared_gate_up"].T) @ tensors["shared_down"].T
        if "shared_gate" in tensors:
            shared *= sigmoid(x @ tensors["shared_gate"].T)
        output += shared
    return {"output": output}
