"""One gap as a linear operator with its adjoint."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft, fftfreq, ifft

from optfab.optics.kernels import Kernel, spectrum


@dataclass(frozen=True)
class Pose:
    """A plane's slopes of z along x and y, and its turn from x towards y, in radians."""

    tilt: tuple[float, float] = (0.0, 0.0)
    rotation: float = 0.0


@dataclass(frozen=True)
class _Face:
    """What a pose does to the transform of a plane: its z-slices, and the shears that turn it.

    A tilted plane is a sum of flat slices, each with its `weights` [y, x] and `lifts` [fx, fy] away from the
    nominal plane. The carrier exp(ikδ) gained on one side of a plate is lost on the other, and so is left out.
    """

    weights: Sequence[Tensor] = ()
    lifts: Sequence[Tensor] = ()
    shears: Sequence[Tensor] = ()

    @classmethod
    def together(cls, faces: Sequence["_Face"]) -> "_Face":
        parts = zip(*((face.weights, face.lifts, face.shears) for face in faces), strict=True)
        return cls(*([_side_by_side(arrays) for arrays in zip(*part, strict=True)] for part in parts))

    @property
    def drops(self) -> Sequence[Tensor]:
        """The lifts' conjugates, since slices lie symmetrically about the nominal plane."""
        return self.lifts[::-1]


@dataclass
class Scratch:
    """One thread's padded arrays, whose zero halves stay zero between uses."""

    arrays: dict[tuple[object, ...], Tensor] = field(default_factory=dict)

    def padded(self, values: Tensor, size: int) -> Tensor:
        """`values` with zeros after them, up to `size` along the last axis."""
        key = (values.shape, size)
        if key not in self.arrays:
            self.arrays[key] = values.new_zeros((*values.shape[:-1], size))
        array = self.arrays[key]
        array[..., : values.shape[-1]] = values
        return array


@dataclass(frozen=True)
class Gap:
    """out = Bᴴ K A in, where A and B take a posed plane to the padded spectrum. Without a kernel it is contact."""

    kernel: Kernel | None = None
    transfer: Tensor | None = None
    entry: _Face = field(default_factory=_Face)
    exit: _Face = field(default_factory=_Face)

    @classmethod
    def between(cls, kernel: Kernel, first: Pose, second: Pose, dtype: torch.dtype, device: torch.device) -> "Gap":
        faces = (_face(kernel, pose, dtype, device) for pose in (first, second))
        return cls(kernel, spectrum(kernel, dtype, device), *faces)

    @classmethod
    def together(cls, gaps: Sequence["Gap"]) -> "Gap":
        """Gaps of one `form` as one, which carries fields [gaps, n, y, x] each across its own."""
        transfers = [gap.transfer for gap in gaps if gap.transfer is not None]
        if not transfers:
            return gaps[0]
        entry, exit = (_Face.together(faces) for faces in zip(*((gap.entry, gap.exit) for gap in gaps), strict=True))
        return cls(gaps[0].kernel, _side_by_side(transfers), entry, exit)

    @property
    def form(self) -> tuple[object, ...]:
        """Which steps a crossing takes."""
        return self.kernel is None, *((len(face.lifts), len(face.shears)) for face in (self.entry, self.exit))

    def adjoint(self) -> "Gap":
        return self if self.transfer is None else Gap(self.kernel, self.transfer.conj_physical(), self.exit, self.entry)

    def __call__(self, fields: Tensor, scratch: Scratch) -> Tensor:
        """Carry fields [n, y, x] across. Transforms skip the rows that are zero or will be cropped."""
        if self.kernel is None or self.transfer is None:
            return fields
        (rows, columns), (tall, wide) = self.kernel.shape, self.kernel.padded
        entry, exit = self.entry, self.exit

        def to_waves(fields: Tensor) -> Tensor:
            return fft(scratch.padded(fft(scratch.padded(fields, wide)).mT, tall))

        def to_fields(waves: Tensor) -> Tensor:
            half = ifft(waves, norm="forward")[..., :rows]
            return ifft(half.mT.contiguous(), norm="forward")[..., :columns]

        waves = _over_slices(to_waves, fields, entry.weights, entry.drops)
        if entry.shears:
            waves = _turn(waves, *(shear.conj() for shear in entry.shears))
        waves *= self.transfer
        if exit.shears:
            waves = _turn(waves, *exit.shears)
        return _over_slices(to_fields, waves, exit.lifts, exit.weights)


def _side_by_side(arrays: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(arrays))[:, None]


def _over_slices(
    transform: Callable[[Tensor], Tensor], values: Tensor, before: Sequence[Tensor], after: Sequence[Tensor]
) -> Tensor:
    """Σ after · transform(before · values), one slice at a time so that it stays in cache. A flat plane has none."""
    if not before:
        return transform(values)
    total = transform(values * before[0]).mul_(after[0])
    for first, second in zip(before[1:], after[1:], strict=True):
        total.addcmul_(transform(values * first), second)
    return total


def _turn(waves: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """A spectrum [n, fx, fy] as seen from a turned plane, by three exact shears."""
    mixed = ifft(ifft(waves).mul_(along_x), dim=-2)
    mixed = ifft(fft(mixed).mul_(along_y))
    return fft(fft(mixed, dim=-2).mul_(along_x))


def _face(kernel: Kernel, pose: Pose, dtype: torch.dtype, device: torch.device) -> _Face:
    if pose == Pose():
        return _Face()
    real, pitch = dtype.to_real(), kernel.pitch
    fy, fx = (fftfreq(size, pitch, dtype=real, device=device) for size in kernel.padded)
    # Positions about the plane's centre. The padding lies half before the window and half after it.
    y, x = (
        (((torch.arange(size, device=device) + (size - count) // 2) % size - (size - count) // 2) - (count - 1) / 2)
        .to(real)
        .mul(pitch)
        for count, size in zip(kernel.shape, kernel.padded, strict=True)
    )
    shears: Sequence[Tensor] = ()
    if pose.rotation:
        shears = (
            phasor(-math.tau * math.tan(pose.rotation / 2) * fx[:, None] * y),
            phasor(math.tau * math.sin(pose.rotation) * x[:, None] * fy),
        )
    if any(pose.tilt) and kernel.layers:
        height = pose.tilt[0] * x[: kernel.shape[1]] + pose.tilt[1] * y[: kernel.shape[0], None]
        wavelength = kernel.layers[-1][1]
        # kz − k, which is how fast a plane wave's envelope turns with z.
        sines = ((fx[:, None] ** 2 + fy**2) * wavelength**2).clamp(max=1)
        lag = -math.tau / wavelength * sines / (1 + (1 - sines).sqrt())
        if extent := float(height.abs().max()):
            nodes = _slices(extent * min(float(-lag.min()), _steepest_lag(kernel)) / 2)
            weights = [_lagrange(height / extent, nodes, node).to(dtype) for node in nodes]
            return _Face(weights, [phasor(lag * (extent * node)) for node in nodes], shears)
    return _Face(shears=shears)


def phasor(phase: Tensor) -> Tensor:
    """exp(i phase)."""
    return torch.complex(phase.cos(), phase.sin())


def _steepest_lag(kernel: Kernel) -> float:
    """k (1 − cos θ) of the ray from one edge of the window to the other."""
    distance = sum(abs(thickness) for thickness, _ in kernel.layers)
    return math.tau / kernel.layers[-1][1] * (1 - distance / math.hypot(distance, max(kernel.shape) * kernel.pitch))


def _slices(turn: float) -> list[float]:
    """Enough Chebyshev nodes to interpolate exp(i turn t) on [−1, 1] to 4% of its change.

    Light that stays in the window has about half the steepest lag.
    """
    count = 2
    while 2 * math.exp(count * math.log(turn / 2 + 1e-30) - math.lgamma(count + 1)) > 0.04 * min(turn, 1):
        count += 1
    return list(np.polynomial.chebyshev.chebpts1(count))


def _lagrange(position: Tensor, nodes: list[float], node: float) -> Tensor:
    return torch.stack([(position - other) / (node - other) for other in nodes if other != node]).prod(0)
