import pytest
import torch

from fourier_beam import FourierLayer

DAY = 86_400


def basis(layer, seconds):
    return layer.basis(layer.phase(torch.tensor(seconds)))


def test_the_basis_repeats_at_the_period_and_varies_inside_it():
    layer = FourierLayer(4, "1d:3", harmonic_scale=1)
    now, later = basis(layer, [1234, 1234 + 80_000 * DAY])
    assert torch.equal(now, later)
    day = basis(layer, list(range(0, DAY, 600)))
    expected = torch.diag(torch.tensor([1.0] + [0.5] * 6))
    torch.testing.assert_close(day.T @ day / len(day), expected, atol=1e-5, rtol=0)


def test_several_periods_share_their_common_frequencies():
    assert FourierLayer(4, ["1d:4", "7d:3"]).weight.shape == (1, 15, 4)
    assert FourierLayer(4, ["1d:2", "7d:14"]).weight.shape == (1, 29, 4)


def test_it_starts_as_a_linear_layer():
    layer, x = FourierLayer(4, "1d", 3), torch.randn(5, 4)
    torch.testing.assert_close(layer(x, torch.arange(5) * 9999), x @ layer.weight[:, 0].T)


def test_it_learns_a_coefficient_that_turns_with_the_day():
    torch.manual_seed(0)
    layer = FourierLayer(1, "1d:2", harmonic_scale=1)
    optimizer = torch.optim.SGD(layer.parameters(), 0.2)
    for _ in range(200):
        time, x = torch.randint(0, 30 * DAY, (64,)), torch.randn(64, 1)
        target = x * torch.sin(2 * torch.pi * time / DAY)[:, None]
        optimizer.zero_grad()
        (layer(x, time) - target).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(
        layer.weight.flatten(), torch.tensor([0.0, 0, 1, 0, 0]), atol=1e-3, rtol=0
    )


def test_float32_time_is_refused():
    with pytest.raises(TypeError, match="float32"):
        FourierLayer(1, "1d")(torch.ones(1, 1), torch.tensor([1.7e9]))
