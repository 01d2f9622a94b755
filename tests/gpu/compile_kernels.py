"""Compiles for sm_90 every kernel that a pass launches, with the arguments that it really gets.

Run in a process of its own: under Triton's interpreter, nothing can be compiled.
"""

import sys

import torch
import triton
from helpers import components, random_mixture
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from emcore.execute.gpu import choice

HOPPER_SHARED_BYTES = 227 * 1024


def compile_instead(kernel, *args, grid, warmup, num_warps=4, num_stages=3, **constants):
    values = dict(zip(kernel.arg_names, args, strict=False)) | constants
    constants |= {name: None for name, value in values.items() if value is None}
    signature = {
        name: "constexpr" if name in constants else mangle_type(values[name])
        for name in kernel.arg_names
    }
    compiled = triton.compile(
        ASTSource(kernel, signature, constants),
        target=GPUTarget("cuda", 90, 32),
        options={"num_warps": num_warps, "num_stages": num_stages},
    )
    assert compiled.asm["cubin"]
    if compiled.metadata.shared > HOPPER_SHARED_BYTES:
        raise triton.OutOfResources(compiled.metadata.shared, HOPPER_SHARED_BYTES, "shared memory")
    print(kernel.__module__, kernel.__name__)
    if "NOTES" in values:
        # Nothing runs, and a reach of 0 lets every pass have its turn.
        values["NOTES"].zero_()


JITFunction.run = compile_instead
kind, d = sys.argv[1], int(sys.argv[2])
X, parameters = random_mixture(300, d, 200, kind)
x = torch.tensor(X, dtype=torch.float32)
for work in choice.passes(
    *components(parameters, kind), torch.device("cpu"), itemsize=4, single=True
):
    work.start(len(x), 1 << 30, hard=d == 3, keep=True)
    work.densities(x, None)
    work.moments(x, None)
    work.statistics()
