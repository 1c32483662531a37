"""Sends compiled code's large matrix products to oneDNN, on the CPUs where that is faster.

torch multiplies float32 with MKL, which leaves AVX-512 unused on AMD's CPUs. The choice follows
from the CPU and the shapes, never from a timing, so that a run continues exactly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.pattern_matcher import CallFunctionVarArgs

aten = torch.ops.aten
# In multiplications. A call of oneDNN costs 10 µs more, which a smaller product does not repay.
LEAST_WORK = 1 << 20


def product_options(device: torch.device) -> dict[str, Any]:
    """Inductor's options for this machine."""
    return {"post_grad_custom_post_pass": ToOneDNN()} if onednn_is_faster(device) else {}


def onednn_is_faster(device: torch.device) -> bool:
    cpu = torch.cpu.get_capabilities()
    # AMD from Zen 5 on. Zen 4 runs AVX-512 at half its width, and Intel has never had SSE4a.
    wide_amd = cpu.get("sse4a") and cpu.get("avx512_vp2intersect")
    return bool(device.type == "cpu" and wide_amd and torch.backends.mkldnn.is_available())


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x weightᵀ."""
    if not weight.T.is_contiguous():  # With gaps between rows, it is a thousand times slower.
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


# Under a name of our own, as Inductor takes torch's only with weights that never change.
torch.library.define("refrl::linear", "(Tensor x, Tensor weight) -> Tensor")
torch.library.impl("refrl::linear", "cpu", onednn_linear)
torch.library.register_fake("refrl::linear", lambda x, weight: x.new_empty(len(x), len(weight)))


class ToOneDNN(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for op, replacement in REPLACEMENTS.items():
            for node in graph.find_nodes(op="call_function", target=op):
                match: Any = CallFunctionVarArgs(op).match(node)
                if not node.kwargs and _is_large(*node.args[-2:]):
                    match.replace_by_example(replacement, node.args)

    def uuid(self) -> bytes:
        """Part of the compile cache's key."""
        return get_hash_for_files((__file__,))


def _is_large(*operands: fx.Node) -> bool:
    a, b = (node.meta["val"] for node in operands)
    return a.dtype == torch.float32 and a.shape[-2:].numel() * b.shape[-1] >= LEAST_WORK


def _product(a: Tensor, b: Tensor) -> Tensor:
    # oneDNN would make the same copy of a transposed `a`, and more slowly.
    return torch.ops.refrl.linear(a.contiguous(), b.T)


REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    aten.mm.default: _product,
    aten.addmm.default: lambda bias, a, b: _product(a, b) + bias,
    aten.bmm.default: lambda a, b: torch.stack(list(map(_product, a, b))),
}
