"""A graphed function equals the function: with a fake capture on the CPU, and on a real GPU."""

import gc
import math
import weakref
from functools import reduce
from types import SimpleNamespace

import fake_cuda
import pytest
import runs
import torch
from agent_parts import PAIRS, SOME_PAIRS, TINY_TDMPC2, Cycle, assert_identical

from refrl.runner.speed import cuda_graph
from refrl.runner.speed.cuda_graph import WARM_UP_CALLS, Graphed
from refrl.runner.speed.device import configure_torch
from refrl.runner.speed.fast_path import accelerate

# Enough to replay each of TD3's two updates, and PPO's on a later rollout, several times.
DECISIONS = 16


@pytest.fixture
def fake(monkeypatch):
    fake_cuda.install(monkeypatch)
    monkeypatch.setattr(cuda_graph, "gc", SimpleNamespace(collect=lambda: None))  # It is slow.


@pytest.fixture
def gpu():
    configure_torch("cuda", 1)
    with torch._dynamo.config.patch(trace_autograd_ops=False):  # To undo what `accelerate` sets.
        yield
    torch.cuda.set_sync_debug_mode("default")


def test_each_call_takes_effect_once_and_its_result_is_not_overwritten(fake):
    total, python_calls = torch.zeros(2), []

    def add(nest):
        python_calls.append(1)
        return {"total": total.add_(nest["x"]), "nothing": None}

    graphed = Graphed(add)
    results = [graphed({"x": torch.full((2,), float(i))}) for i in range(1, 9)]
    assert [r["total"][0] for r in results] == [1, 3, 6, 10, 15, 21, 28, 36]
    assert len(python_calls) == WARM_UP_CALLS + 1


def test_each_shape_type_structure_and_plain_value_has_its_own_graph(fake):
    def function(nest, factor):
        return {key: factor * x for key, x in nest.items()}

    graphed = Graphed(function)
    cases = [("a", 3, torch.float32, 2), ("b", 3, torch.float32, 2), ("a", 1, torch.float32, 2)]
    cases += [("a", 3, torch.float64, 2), ("a", 3, torch.float32, 5)]
    for key, size, dtype, factor in cases * (WARM_UP_CALLS + 3):
        arguments = {key: torch.randn(size, dtype=dtype)}, factor
        assert_identical(graphed(*arguments), function(*arguments))


def test_the_capture_gets_the_tensors_of_the_warm_up_so_nothing_compiles_anew(fake):
    seen = set()
    graphed = Graphed(lambda x, y: seen.add((x.data_ptr(), x.stride(), y.data_ptr(), y.stride())))
    for strided in torch.zeros(WARM_UP_CALLS + 1, 4, 2)[..., 0]:
        graphed(strided, strided)
    assert len(seen) == 1


def test_an_earlier_runs_graphs_are_freed_before_a_capture(monkeypatch):
    fake_cuda.install(monkeypatch)
    graphed, earlier, alive = Graphed(lambda: alive.append(bool(watched()))), Graphed(abs), []
    earlier.function = earlier  # As a part and its graphed method refer to each other.
    watched = weakref.ref(earlier)
    gc.collect()  # In the oldest generation, it outlasts the collections that run unasked.
    del earlier
    for _ in range(WARM_UP_CALLS + 1):
        graphed()
    assert not alive[-1]


@pytest.mark.parametrize(
    "function",
    [lambda x: x.item(), lambda x: x[x > 0], torch.randn_like, lambda x: x.new_tensor(1)],
)
def test_the_fake_refuses_what_a_capture_cannot_hold(fake, function):
    graphed = Graphed(function)
    for _ in range(WARM_UP_CALLS):
        graphed(torch.ones(1))
    with pytest.raises(RuntimeError, match="not permitted"):
        graphed(torch.ones(1))


def hot_methods(cycle):
    """The owner and the name of each."""
    for part in cycle.parts:
        for name in (*part.compiled_methods, *part.captured_methods):
            *path, attribute = name.split(".")
            yield reduce(getattr, path, part), attribute


def assert_all_were_captured(cycle):
    variants = {(id(x), name): getattr(x, name)._variants for x, name in hot_methods(cycle)}
    assert {name for (_, name), used in variants.items() if not used} <= {"_draw", "_draw_windows"}
    assert all(variant.graph for used in variants.values() for variant in used)


@pytest.mark.parametrize(("kind", "buffer"), PAIRS)
def test_a_cycle_of_fake_graphs_equals_an_eager_one(fake, kind, buffer):
    eager, graphed = (Cycle(kind, buffer, rich=(kind, buffer) in SOME_PAIRS) for _ in range(2))
    for owner, name in hot_methods(graphed):
        setattr(owner, name, Graphed(getattr(owner, name)))
    assert_identical(graphed.outcome(DECISIONS), eager.outcome(DECISIONS))
    assert_all_were_captured(graphed)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "buffer", "rich"),
    [*[(*pair, False) for pair in PAIRS], *[(*x, True) for x in PAIRS if "multitask" not in x[0]]],
)
def test_a_cycle_of_real_graphs_equals_an_eager_one_and_never_waits(gpu, kind, buffer, rich):
    eager, graphed = (Cycle(kind, buffer, "cuda", rich) for _ in range(2))
    accelerate(graphed.parts, compile=False, cuda_graphs=True)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        torch.testing.assert_close(graphed.outcome(DECISIONS), eager.outcome(DECISIONS))
    assert_all_were_captured(graphed)
    torch.cuda.set_sync_debug_mode("error")
    graphed.run(6)
    eager.run(6)


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "buffer"), SOME_PAIRS)
def test_a_compiled_cycle_of_real_graphs_equals_an_eager_one(gpu, kind, buffer):
    eager, graphed = (Cycle(kind, buffer, "cuda") for _ in range(2))
    accelerate(graphed.parts, compile=True, cuda_graphs=True)
    outcomes = graphed.outcome(DECISIONS), eager.outcome(DECISIONS)
    torch.testing.assert_close(*outcomes, rtol=2e-3, atol=2e-4)
    assert_all_were_captured(graphed)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "overrides",
    [
        ["sac", "buffer=per", "env.backend=torch"],
        ["sac", "buffer=per", "env.backend=torch", "buffer.device=cpu"],
        ["td3", "buffer=lap", "env.backend=gymnasium", "env.history=2"],
        ["ppo", "env=CartPole-v1", "env.backend=torch", "agent.anneal_lr=false"],
        ["tdmpc2", "env.backend=torch"],
        ["tdmpc2", "buffer=per", "env.backend=torch", "buffer.device=cpu"],
    ],
    ids=" ".join,
)
def test_a_run_on_a_gpu_continues_there_and_then_on_the_cpu(tmp_path, overrides):
    agent, *rest = overrides
    settings, updates = (
        [*(runs.TINY | {"tdmpc2": TINY_TDMPC2})[agent], "env.num_envs=2", *rest],
        [0],
    )
    for steps, device in [(200, "cuda"), (300, "cuda"), (400, "cpu")]:
        assert math.isfinite(runs.train(tmp_path, *settings, f"steps={steps}", f"device={device}"))
        assert runs.summary(tmp_path)["step"] == steps
        updates.append(runs.summary(tmp_path)["updates"])
    assert updates == sorted(set(updates))
    logged = [row["step"] for row in runs.rows(tmp_path)]
    assert logged == sorted(set(logged))
