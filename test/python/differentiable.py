"""A `Block` in float32 PyTorch, for autograd to differentiate."""

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from support.activations import split
from support.per_token import EPSILON

SCORES = {
    "softmax": lambda x: x.softmax(1),
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda x: F.softplus(x).sqrt(),
}
ACTIVATIONS = {
    "swiglu": lambda g, u: F.silu(g) * u,
    "clamped": lambda g, u: g.clamp(-0.5, 1.5) * (u + 1.5),
    "tanh": lambda g, u: g.tanh() * u,
    "squared_relu": lambda u: u.relu() ** 2,
}


def _weigh(block, logits, ids):
    router, slots = block.router, ids.clamp(0, block.ids - 1)
    if router.by_logits:
        return SCORES[router.score](logits.gather(1, slots))
    weights = SCORES[router.score](logits).gather(1, slots)
    if router.epsilon is None:
        return weights
    total = weights.sum(1, keepdim=True)
    return weights / (total.clamp(min=router.epsilon) if router.clamp else total + router.epsilon)


def compute(block, arrays, tensors):
    """`arrays` holds every input and weight, and `tensors` those of them that are floats."""
    wide = {n: a if a.dtype.kind in "iu" else a.astype(np.float64) for n, a in arrays.items()}
    products = block.products()

    def multiply(name, x, expert=...):
        """Has the value that the layer's rounding gives, and the gradient of none."""
        product = products[name]
        if product.format:
            weights = torch.from_numpy(product.decode(wide, expert)).float().T
        else:
            weights = tensors[name][expert] if product.transposed else tensors[name][expert].T
        sums = x @ weights + (tensors[f"{name}_bias"][expert] if product.bias else 0)
        value = torch.from_numpy(product.apply(wide, x.detach().numpy(), expert)).float()
        return value + (sums - sums.detach())

    def feed_forward(prefix, x, expert=...):
        columns = multiply(f"{prefix}gate_up", x, expert)
        if block.gating == "stacked":
            arguments = columns.chunk(2, 1)
        else:
            arguments = split(columns, block.gating) if block.gating else [columns]
        activated = ACTIVATIONS[block.activation if block.gating else "squared_relu"](*arguments)
        return multiply(f"{prefix}down", activated, expert)

    x = tokens = tensors["hidden_states"]
    # No gradient passes through the choice of experts.
    chosen = torch.from_numpy(block.choose(wide).ids).long()
    ids = torch.from_numpy(block.route(wide).ids).long()
    if block.routing == "ids":
        weights = tensors["topk_weights"]
    else:
        logits = tensors["router_logits"] if block.routing == "logits" else multiply("router", x)
        weights = _weigh(block, logits, chosen)

    if block.norm:
        x = F.rms_norm(x, x.shape[1:], tensors["norm"], EPSILON)
    rows = multiply("to_latent", x) if block.latent else x
    output = torch.zeros_like(rows)
    for expert in range(block.experts):
        places = torch.nonzero(ids == expert, as_tuple=True)
        own, factors = rows[places[0]], weights[places][:, None]
        terms = feed_forward("", own * factors if block.weights_on_input else own, expert)
        if block.expert_norm:
            terms = F.rms_norm(terms, terms.shape[1:], tensors["expert_norm"][expert], EPSILON)
        terms = block.scale * (terms if block.weights_on_input else terms * factors)
        output = output.index_add(0, places[0], terms)
    if block.latent:
        output = multiply("from_latent", output)
    if block.shared_width:
        gate = multiply("shared_gate", x).sigmoid() if block.shared_gate else 1
        output = output + gate * feed_forward("shared_", x)
    if block.zero_experts:
        output = output + x * (weights * (ids >= block.experts)).sum(1, keepdim=True)
    return output + block.residual * tokens
