"""Each column's centre and weight. The decomposed matrix is (X - centre) * weight."""

from dataclasses import dataclass

import numpy as np

from gpupca.blocks.moments import Moments


@dataclass(frozen=True, eq=False)
class Frame:
    moments: Moments
    centre: np.ndarray
    weight: np.ndarray  # 0 for a constant column

    @property
    def variance(self) -> np.ndarray:
        """Of each column as decomposed."""
        return _spread(self.moments, self.centre) * self.weight**2


class ConstantError(ValueError):
    """No column varies."""


@dataclass(frozen=True, eq=False)
class Standardization:
    center: bool = True
    scale: bool = False
    resolution: float = float(np.finfo(np.float64).eps)  # relative; smaller differences are rounding
    weight: np.ndarray | None = None  # fixed beforehand, as when values were clipped after scaling

    def fit(self, moments: Moments) -> Frame:
        """As R's `scale`: without centring, scaling divides by the root mean square."""
        centre = moments.mean if self.center else np.zeros_like(moments.mean)
        deviation = np.sqrt(_spread(moments, centre))
        live = deviation > self.resolution * np.abs(centre)
        if not live.any():
            raise ConstantError
        weight = self.weight
        if weight is None:
            weight = 1 / np.where(live, deviation, 1) if self.scale else np.ones_like(centre)
        return Frame(moments, centre, weight * live)


def _spread(moments: Moments, centre: np.ndarray) -> np.ndarray:
    return (moments.squares + moments.count * (moments.mean - centre) ** 2) / (moments.count - 1)
