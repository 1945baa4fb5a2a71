"""How each column is centred and scaled. The decomposed matrix is (X - shift) * inverse_scale."""

from dataclasses import dataclass

import numpy as np

from gpupca.blocks.passes import Moments


@dataclass(frozen=True, eq=False)
class Scaling:
    moments: Moments
    shift: np.ndarray  # the mean, or zeros
    inverse_scale: np.ndarray  # 0 for a constant column

    @property
    def variance(self) -> np.ndarray:
        """Of each column as decomposed."""
        return _spread(self.moments, self.shift) * self.inverse_scale**2


class ConstantError(ValueError):
    """No column varies."""


@dataclass(frozen=True, eq=False)
class Standardization:
    center: bool = True
    scale: bool = False
    resolution: float = float(np.finfo(np.float64).eps)  # relative; smaller differences are rounding
    inverse_scale: np.ndarray | None = None  # fixed beforehand, as when values were clipped after scaling

    def fit(self, moments: Moments) -> Scaling:
        """As R's `scale`: without centring, scaling divides by the root mean square."""
        shift = moments.mean if self.center else np.zeros_like(moments.mean)
        deviation = np.sqrt(_spread(moments, shift))
        non_constant = deviation > self.resolution * np.abs(shift)
        if not non_constant.any():
            raise ConstantError
        inverse_scale = self.inverse_scale
        if inverse_scale is None:
            inverse_scale = 1 / np.where(non_constant, deviation, 1) if self.scale else np.ones_like(shift)
        return Scaling(moments, shift, inverse_scale * non_constant)


def _spread(moments: Moments, shift: np.ndarray) -> np.ndarray:
    return (moments.squares + moments.count * (moments.mean - shift) ** 2) / (moments.count - 1)
