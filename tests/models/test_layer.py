"""The Fourier layer, as a user puts it in a network."""

import numpy as np
import pytest
import torch

from fourier_beam import FourierLayer
from fourier_beam.models.cycles.basis import Basis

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
    layer = FourierLayer(4, "1d", 3)
    x = torch.randn(5, 4)
    torch.testing.assert_close(layer(x, torch.arange(5) * 9999), x @ layer.weight[:, 0].T)


def test_it_learns_a_coefficient_that_turns_with_the_day():
    torch.manual_seed(0)
    layer = FourierLayer(1, "1d:2", harmonic_scale=1)
    optimizer = torch.optim.SGD(layer.parameters(), 0.2)
    for _ in range(200):
        time = torch.randint(0, 30 * DAY, (64,))
        x = torch.randn(64, 1)
        target = x * torch.sin(2 * torch.pi * time / DAY)[:, None]
        optimizer.zero_grad()
        (layer(x, time) - target).square().mean().backward()
        optimizer.step()
    only_the_first_sine = torch.tensor([0.0, 0, 1, 0, 0])
    torch.testing.assert_close(layer.weight.flatten(), only_the_first_sine, atol=1e-3, rtol=0)


def test_float32_time_is_refused():
    with pytest.raises(TypeError, match="float32"):
        FourierLayer(1, "1d")(torch.ones(1, 1), torch.tensor([1.7e9]))


def test_the_vector_layer_is_equation_93():
    torch.manual_seed(0)
    layer = FourierLayer(4, "1d:2", 5, harmonic_scale=1, shared=True)
    x = torch.randn(4)
    torch.nn.init.normal_(layer.mix)
    angle = torch.tensor(2 * torch.pi * 5000 / DAY)
    waves = torch.stack([angle**0, angle.cos(), angle.sin(), (2 * angle).cos(), (2 * angle).sin()])
    expected = (layer.mix * waves) @ (layer.weight[0] @ x + layer.bias[0])
    torch.testing.assert_close(layer(x[None], torch.tensor([5000]))[0], expected)


def test_the_gaussian_basis_is_the_periodic_kernel_at_even_centres():
    bumps = Basis.gaussian(((DAY * 10**6, 4),))
    phase = np.arange(96)[:, None] / 96
    terms = bumps.at(phase)[:, 1:]
    centres = phase[terms.argmax(axis=0), 0]
    assert sorted(centres * 8) == list(range(8))
    expected = np.exp(-2 * np.sin(np.pi * (phase - centres)) ** 2 / (2 * np.pi / 8) ** 2)
    np.testing.assert_allclose(terms / terms.max(), expected, rtol=1e-9)
    in_torch = basis(FourierLayer(1, bumps), list(range(7 * DAY, 8 * DAY, 900)))
    np.testing.assert_allclose(in_torch, bumps.at(phase), atol=1e-5)


def test_a_layer_that_a_release_saved_whole_still_runs():
    """`torch.save` keeps a module's attributes by name. These are the ones that it had."""
    layer = FourierLayer(3, "1d")
    released = {*vars(torch.nn.Module()), "_origin", "_is_regular", "_bumps", "mix"}
    loaded = FourierLayer.__new__(FourierLayer)
    loaded.__setstate__({name: vars(layer)[name] for name in released})
    x, time = torch.randn(4, 3), torch.arange(4) * 3600
    assert torch.equal(loaded(x, time), layer(x, time))
