"""A vLLM plugin that runs the routed experts on compiled layers, if MOE_MLIR_VLLM=1."""

import functools
import os
import sys

SWITCH = "MOE_MLIR_VLLM"
TESTED_VERSION = "0.36.0"
# vLLM prints only what is logged under its own name.
LOGGER = "vllm.moe_mlir"


def is_switched_on() -> bool:
    value = os.environ.get(SWITCH, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"{SWITCH} is {value!r}, but must be 0 or 1")
    return value == "1"


def _watch(parent: object, name: str, module: object) -> None:
    """Importing vLLM's layers takes seconds, so this waits for a model that uses them."""
    if "vllm.model_executor.layers.fused_moe" in sys.modules:
        from moe_mlir.vllm.layers import register_layers, report_if_unknown

        register_layers()
        report_if_unknown(module)


@functools.cache
def register() -> None:
    """The entry point, which vLLM calls in each of its processes."""
    if not is_switched_on():
        return
    import torch
    import vllm.envs
    import vllm.logger

    if vllm.__version__.partition("+")[0] != TESTED_VERSION:
        vllm.logger.init_logger(LOGGER).warning(
            "moe-mlir was not tested with vLLM %s, only with %s", vllm.__version__, TESTED_VERSION
        )
    # vLLM's compiled graphs differ with the layers' sizes, and are cached by these variables.
    vllm.envs.environment_variables[SWITCH] = is_switched_on
    torch.nn.modules.module.register_module_module_registration_hook(_watch)
