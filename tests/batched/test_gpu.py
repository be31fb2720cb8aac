"""The GPU path. Without a GPU, a stand-in with the rules of CUDA graphs runs it on the CPU."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamrl import BadInput
from streamrl.engine.batched import gpu_check
from streamrl.engine.batched.descent import Descent
from streamrl.engine.batched.device import choose_device
from streamrl.engine.batched.gpu_check import CHECKS, TOLERANCE, disagreement, made_up_learner, trained
from tests.batched.helpers import through_a_file, weights

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


class RecordedGraph(TorchDispatchMode):
    """Replays kernels on the same tensors, with Python's numbers frozen. Capturing changes nothing."""

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "a capture can't wait for the device"
        schema, kwargs = kernel._schema, kwargs or {}
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        for argument in schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tree_leaves(given[argument.name])]
        result = kernel(*args, **kwargs)
        if kernel.namespace != "profiler" and not kernel.is_view:
            self.kernels.append((kernel, args, kwargs, result))
        return result

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, result in self.kernels:
            for fixed, new in zip(tree_leaves(result), tree_leaves(kernel(*args, **kwargs)), strict=True):
                if fixed is not None:
                    fixed.data.copy_(new)


@contextmanager
def capture(graph, **options):
    with graph:
        yield
    graph.undo()


@pytest.fixture
def use_graphs(monkeypatch):
    def switch_on():
        stream = SimpleNamespace(wait_stream=lambda other: None)
        monkeypatch.setattr("streamrl.engine.batched.learner.has_graphs", lambda device: True)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        monkeypatch.setattr(torch.cuda, "graph", capture)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)

    return switch_on


@pytest.mark.parametrize("name", CHECKS)
def test_replayed_graphs_train_exactly_as_eager_calls_do(name, use_graphs, tmp_path):
    expected = trained(made_up_learner(CHECKS[name], "cpu", tmp_path))
    use_graphs()
    graphed = made_up_learner(CHECKS[name], "cpu", tmp_path)
    found = trained(graphed)
    assert disagreement(expected[:1], found[:1]) == 0
    assert disagreement(expected, found) < 1e-4  # a GPU sums the update's norm in another order
    assert graphed._act._graph.replays > 8 and graphed._update._graph.replays > 8


def test_an_eager_checkpoint_resumes_under_graphs(use_graphs, tmp_path):
    given = CHECKS["PPO, Adam-Rel"]
    first, eager = (made_up_learner(given, "cpu", tmp_path) for _ in range(2))
    use_graphs()
    graphed = made_up_learner(given, "cpu", tmp_path)
    first.advance(1)
    for resumed in (eager, graphed):
        resumed.restore(through_a_file(first.state()))
        resumed.advance(96)
    assert torch.equal(weights(eager.network), weights(graphed.network))
    assert graphed.descent.optimizer.param_groups[0]["capturable"]


@pytest.mark.parametrize("name", CHECKS)
def test_the_check_passes_other_rounding_and_fails_a_lost_reset(name, monkeypatch, tmp_path):
    expected = trained(made_up_learner(CHECKS[name], "cpu", tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        assert disagreement(expected, trained(made_up_learner(CHECKS[name], "cpu", tmp_path))) < TOLERANCE / 4
    monkeypatch.setattr(Descent, "objective_changed", lambda self: None)
    assert disagreement(expected, trained(made_up_learner(CHECKS[name], "cpu", tmp_path))) > 2 * TOLERANCE


@no_gpu
def test_a_gpu_that_is_asked_for_or_seen_but_does_not_work_is_an_error(monkeypatch, capsys):
    assert choose_device("auto").type == "cpu"
    assert gpu_check.main() == 2 and "can't use a GPU" in capsys.readouterr().err
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(BadInput, match="can't use a GPU"):
        choose_device("auto")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu():
    assert gpu_check.main() == 0
