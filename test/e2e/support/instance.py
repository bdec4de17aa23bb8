"""A loaded library with its weights, and calls of it."""

import dataclasses

import pytest

from moe_mlir.runtime import Arguments
from support.memory import Buffer


class Instance:
    def __init__(self, library, memory):
        self.library = library
        self.memory = memory
        self.weights = {w.name: Buffer(memory, w.dtype, w.shape) for w in library.weights}

    def set_weights(self, arrays):
        for name, buffer in self.weights.items():
            buffer.write(arrays[name])

    def bind(self, inputs):
        """Returns a call with these inputs, which has not been launched."""
        call = Call(self, len(inputs[self.library.inputs[0].name]))
        for name, buffer in call.inputs.items():
            buffer.write(inputs[name])
        return call

    def run(self, inputs, **overrides):
        call = self.bind(inputs)
        call.launch(**overrides)
        return call.results()


class Call:
    """The buffers of a call with one token count."""

    def __init__(self, instance, num_tokens):
        def allocate(specs):
            return {
                s.name: Buffer(instance.memory, s.dtype, s.shape_for(num_tokens)) for s in specs
            }

        self.instance = instance
        self.num_tokens = num_tokens
        self.inputs = allocate(instance.library.inputs)
        self.outputs = allocate(instance.library.outputs)
        size = instance.library.workspace_size(num_tokens)
        self.workspace = Buffer(instance.memory, "byte", (size,))

    def launch(self, **overrides):
        """Calls forward, with `overrides` for fields of `Arguments`."""
        self.prepare_launch(**overrides)()

    def prepare_launch(self, **overrides):
        arguments = Arguments(
            num_tokens=self.num_tokens,
            inputs=_addresses(self.inputs),
            weights=_addresses(self.instance.weights),
            outputs=_addresses(self.outputs),
            workspace=self.workspace.address,
            workspace_size=self.workspace.size,
        )
        return self.instance.library.bind_forward(
            dataclasses.replace(arguments, **overrides), self.instance.memory.stream()
        )

    def finish(self):
        """Waits for the call, and checks that it wrote next to no buffer."""
        try:
            self.instance.memory.synchronize()
        except (RuntimeError, TimeoutError) as error:
            message = f"with {self.num_tokens} tokens: {str(error).splitlines()[0]}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        written = {**self.outputs, "workspace": self.workspace}
        for name, buffer in written.items():
            if offsets := buffer.overwritten_guards():
                pytest.fail(
                    f"with {self.num_tokens} tokens, {len(offsets)} bytes outside the "
                    f"{buffer.size} of {name} were written, from {offsets[0]} to {offsets[-1]}",
                    pytrace=False,
                )

    def results(self):
        self.finish()
        return {name: buffer.read() for name, buffer in self.outputs.items()}


def _addresses(buffers):
    return [buffer.address for buffer in buffers.values()]
