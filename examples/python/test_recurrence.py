"""A recurrent layer, forward and backward, as docs/guides/any-function.md shows it."""

import pytest
import weft

torch = pytest.importorskip("torch")


def fused_recurrence(x, gate, leak=1.0):
    """It stands for the kernel under test: another formula, which keeps its state in float."""
    decay = (gate.float().sigmoid() * leak).log().cumsum(0)
    weights = (decay[:, None] - decay[None]).permute(2, 0, 1).tril().exp().tril()
    return torch.einsum("fts,sf->tf", weights, x.float()).to(x.dtype)


def recurrence(x, gate):
    state = 0
    return torch.stack([state := state * g.sigmoid() + step for step, g in zip(x, gate, strict=True)])


def test_recurrence(kernel=fused_recurrence):
    x, gate, dy = (torch.randn(48, 64, dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
    y = kernel(x, gate)
    gradients = torch.autograd.grad(y, [x, gate], dy)
    weft.assert_close([y, *gradients], weft.reference(recurrence, x, gate, grad_outputs=dy))


def test_a_state_that_leaks_fails():
    with pytest.raises(AssertionError, match="are wrong"):
        test_recurrence(lambda x, gate: fused_recurrence(x, gate, leak=0.97))
