import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import optfab
from optfab.optics.kernels import can_sample

LIGHT = {"wavelength": 1550e-9, "pitch": 775e-9}


def noise(*shape, dtype=torch.complex64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(1))


def axes(shape, pitch):
    y, x = ((np.arange(size) - (size - 1) / 2) * pitch for size in shape)
    return np.meshgrid(x, y)


def error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


def gaussian(shape, pitch, wavelength, waist, distance):
    x, y = axes(shape, pitch)
    q = 1 + 1j * distance * wavelength / (math.pi * waist**2)
    return np.exp(-(x**2 + y**2) / (waist**2 * q) + 2j * math.pi * distance / wavelength) / q


@pytest.mark.parametrize("shape", [(32, 32), (17, 40), (1, 30), (30, 1), (1, 1)])
def test_equals_the_direct_sum(shape, direct_sum):
    field, (x, y) = noise(*shape), axes(shape, LIGHT["pitch"])
    expected = direct_sum(field, [], [(x, y, 0 * x), (x, y, 0 * x + 62e-6)], **LIGHT)
    assert error(optfab.propagate(field, distance=62e-6, **LIGHT), expected) < 1e-5


@pytest.mark.parametrize("multiple", [0.1, 0.5, 0.99, 1.01, 2, 10, 100])
def test_gaussian_beam_on_both_sides_of_the_switch(multiple):
    shape, pitch, wavelength, waist = (128, 128), 8e-6, 532e-9, 120e-6
    distance = multiple * 2 * 128 * pitch**2 / wavelength * math.sqrt(1 - (wavelength / (2 * pitch)) ** 2)
    assert can_sample(shape, pitch, ((distance, wavelength),)) == (multiple > 1)
    start = torch.from_numpy(gaussian(shape, pitch, wavelength, waist, 0)).to(torch.complex64)
    found = optfab.propagate(start, wavelength=wavelength, pitch=pitch, distance=distance)
    assert error(found, gaussian(shape, pitch, wavelength, waist, distance)) < 1e-4


@pytest.mark.parametrize("wavelengths", [0.01, 0.5, 1.9, 2.1, 10])
def test_gaussian_beam_in_the_near_field(wavelengths):
    shape, waist, distance = (128, 128), 8 * LIGHT["wavelength"], wavelengths * LIGHT["wavelength"]
    start = torch.from_numpy(gaussian(shape, waist=waist, distance=0, **LIGHT))
    expected = gaussian(shape, waist=waist, distance=distance, **LIGHT)
    assert error(optfab.propagate(start, distance=distance, **LIGHT), expected) < 2e-3


@pytest.mark.parametrize(("slab", "gap"), [(1e-3, 1e-3), (0.5e-3, 4e-3), (3e-3, 0.2), (0.1, 0.1)])
def test_a_slab_diffracts_like_its_thickness_over_its_index(slab, gap):
    shape, pitch, wavelength, waist, index = (96, 96), 8e-6, 532e-9, 100e-6, 1.5
    light = {"wavelength": wavelength, "pitch": pitch}
    stack = optfab.Stack.from_phases(torch.zeros(0, *shape), gaps=[gap], slabs=[slab], slab_index=index, **light)
    found = optfab.simulate(stack, torch.from_numpy(gaussian(shape, waist=waist, distance=0, **light)))
    delay = np.exp(2j * math.pi * slab * (index - 1 / index) / wavelength)
    assert error(found, gaussian(shape, waist=waist, distance=gap - slab + slab / index, **light) * delay) < 1e-3


@given(st.floats(0.05, 60), st.sampled_from([0.25, 0.5, 0.53, 1, 4]))
def test_power_never_grows(wavelengths, pitch):
    field = noise(24, 36).requires_grad_()
    out = optfab.propagate(field, wavelength=1e-6, pitch=pitch * 1e-6, distance=wavelengths * 1e-6)
    out.abs().square().sum().backward()
    assert out.norm() <= field.norm() * (1 + 1e-5)
    assert field.grad.isfinite().all()


@pytest.mark.parametrize("size", [127, 128])
@pytest.mark.parametrize("distance", [1e-6, 62e-6])
def test_a_symmetric_input_stays_symmetric(size, distance):
    x, y = axes((size, size), 1)
    out = optfab.propagate(torch.from_numpy(np.hypot(x, y) < 20).float(), distance=distance, **LIGHT).abs() ** 2
    assert error(out.flip(0, 1), out) < 1e-5
    assert abs((out.numpy() * x).sum() / out.sum()) < 1e-4


@pytest.mark.parametrize("distance", [1e-6, 62e-6])
def test_transposing_the_input_transposes_the_output(distance):
    field = noise(96, 160)
    straight, turned = (optfab.propagate(u, distance=distance, **LIGHT) for u in (field, field.T))
    assert error(turned.T, straight) < 1e-5


@pytest.mark.parametrize("windows", [0.9, 1, 2, 3])
def test_light_that_leaves_does_not_come_back(windows):
    shape, pitch, wavelength = (128, 128), 2e-6, 0.5e-6
    x, _ = axes(shape, pitch)
    beam = gaussian(shape, pitch, wavelength, 25e-6, 0) * np.exp(2j * math.pi * x * 0.1 / wavelength)
    out = optfab.propagate(torch.from_numpy(beam), wavelength=wavelength, pitch=pitch, distance=windows * 256e-6 / 0.1)
    assert out[:, :64].abs().square().sum() < 1e-6 * (abs(beam) ** 2).sum()


@pytest.mark.parametrize("pitch", [8e-6, 200e-6])
def test_single_precision_holds_over_a_metre(pitch):
    field, light = noise(64, 64), {"wavelength": 532e-9, "pitch": pitch, "distance": 1.0}
    assert error(optfab.propagate(field, **light), optfab.propagate(field.to(torch.complex128), **light)) < 1e-5


def test_no_kernel_is_stale(direct_sum):
    field, (x, y) = noise(12, 12), axes((12, 12), 775e-9)
    for wavelength, distance in [(1550e-9, 62e-6), (1551e-9, 62e-6), (1551e-9, 62.001e-6), (1550e-9, 62e-6)]:
        expected = direct_sum(field, [], [(x, y, 0 * x), (x, y, 0 * x + distance)], wavelength, 775e-9)
        assert error(optfab.propagate(field, wavelength=wavelength, pitch=775e-9, distance=distance), expected) < 1e-5


def test_a_negative_distance_goes_back():
    beam = torch.from_numpy(gaussian((64, 64), waist=6e-6, distance=0, **LIGHT))
    for distance in (1e-6, 20e-6):
        there = optfab.propagate(beam, distance=distance, **LIGHT)
        assert error(optfab.propagate(there, distance=-distance, **LIGHT), beam) < 2e-3


@pytest.mark.parametrize("change", [{"wavelength": 0}, {"pitch": math.nan}, {"distance": math.inf}])
def test_impossible_lengths_are_refused(change):
    with pytest.raises(optfab.UserError):
        optfab.propagate(noise(4, 4), **{**LIGHT, "distance": 1e-5, **change})


def test_a_1024_pixel_grid_keeps_its_power_on_two_threads():
    axis = torch.arange(1024) - 511.5
    beam, threads = torch.exp(-(axis[:, None] ** 2 + axis**2) / 60**2), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        arrived = optfab.propagate(beam, wavelength=1550e-9, pitch=775e-9, distance=62e-6)
    finally:
        torch.set_num_threads(threads)
    assert arrived.norm().item() == pytest.approx(beam.norm().item(), rel=1e-3)
