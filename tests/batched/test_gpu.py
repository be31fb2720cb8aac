"""The GPU path. Without a GPU, a stand-in with the rules of CUDA graphs runs it on the CPU."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamrl import BadInput
from streamrl.agents.gpu_check import CHECKS, TOLERANCE, check, disagreement, made_up_learner, trained
from streamrl.engine.batched.descent import Descent
from streamrl.engine.batched.device import choose_device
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


@contextmanager
def failing_capture(graph, **options):
    with capture(graph):
        yield
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


@pytest.fixture
def use_graphs(monkeypatch):
    """Learners for `cuda` run on the CPU, through the stand-in."""

    def switch_on(capturing=capture):
        stream, wanted = SimpleNamespace(wait_stream=lambda other: None), []
        device = "streamrl.engine.batched.device"
        monkeypatch.setattr(
            f"{device}.choose_device", lambda name: wanted.append(name) or torch.device("cpu")
        )
        monkeypatch.setattr(f"{device}.has_graphs", lambda device: wanted[-1] == "cuda")
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        monkeypatch.setattr(torch.cuda, "graph", capturing)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)

    return switch_on


@pytest.mark.parametrize("name", CHECKS)
def test_replayed_graphs_train_exactly_as_the_plain_launches_after_a_failed_capture(
    name, use_graphs, tmp_path, capsys
):
    use_graphs(failing_capture)
    launched = made_up_learner(name, "cuda", tmp_path)
    expected = trained(launched)
    assert "not permitted when stream is capturing). Training goes on with plain" in capsys.readouterr().err
    assert launched.update._graph.replays == 0
    use_graphs()
    graphed = made_up_learner(name, "cuda", tmp_path)
    assert disagreement(expected, trained(graphed)) == 0
    assert graphed.model.acting._graph.replays > 8 and graphed.update._graph.replays > 8


def test_a_checkpoint_of_the_cpus_kernels_resumes_under_graphs(use_graphs, tmp_path):
    use_graphs()
    first, graphed = (made_up_learner("PPO with Adam-Rel", device, tmp_path) for device in ("cpu", "cuda"))
    first.advance(1)
    state, start = through_a_file(first.state()), weights(first.network)
    on_cpu = made_up_learner("PPO with Adam-Rel", "cpu", tmp_path)
    for resumed in (on_cpu, graphed):
        resumed.restore(state)
        resumed.advance(96)
    expected, found = ([(weights(each.network) - start).numpy()] for each in (on_cpu, graphed))
    assert disagreement(expected, found) < TOLERANCE / 4


def test_the_check_says_which_means_ran(use_graphs):
    use_graphs()
    assert check("cuda:1").endswith("through CUDA graphs")
    use_graphs(failing_capture)
    assert "through plain launches" in check("cuda:1")


def test_the_check_fails_a_gpu_that_loses_a_reset(use_graphs, monkeypatch):
    use_graphs()
    reset = Descent.objective_changed
    monkeypatch.setattr(Descent, "objective_changed", lambda self: type(self) is Descent or reset(self))
    with pytest.raises(BadInput, match="differs between this GPU and the CPU"):
        check()


@no_gpu
def test_a_gpu_that_is_asked_for_or_seen_but_does_not_work_is_an_error(monkeypatch):
    assert choose_device("auto").type == "cpu"
    with pytest.raises(BadInput, match="can't train on cuda"):
        check()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(BadInput, match="can't use a GPU"):
        choose_device("auto")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu():
    assert check().endswith("through CUDA graphs")
