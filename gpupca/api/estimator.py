"""`gpupca.PCA`, a scikit-learn estimator."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpupca.api.arguments import Cluster, Input
from gpupca.api.result import PCAResult
from gpupca.backend.arrays import Array
from gpupca.backend.block import is_on_gpu, on_device_of
from gpupca.choices import Solver
from gpupca.decomposition import make_largest_loadings_positive
from gpupca.errors import InputError
from gpupca.pipeline.defaults import DEFAULT_COMPONENTS
from gpupca.pipeline.fit import fit
from gpupca.pipeline.load import read
from gpupca.pipeline.options import Options, check_switch


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Exact PCA with the interface and the signs of `sklearn.decomposition.PCA`.

    It takes NumPy arrays, data frames, SciPy sparse matrices and dense or sparse CuPy arrays, as they are:
    nothing is normalised. CuPy input gives CuPy output. The fitted attributes are NumPy arrays.

    Args:
        n_components: How many to keep, or the fraction of the variance that they must exceed together.
            By default all, which is at most one fewer than the samples.
        whiten: Give each component's scores a variance of 1.
        scale: Divide each feature by its standard deviation first.
        random_state: For the start of iterations. The components do not depend on it.
        solver, device, threads, memory, gpu_memory, client: As for `gpupca.pca`.

    Attributes:
        components_: Components by features. Each row has length 1.
        explained_variance_: Each component's variance, with divisor n - 1.
        explained_variance_ratio_: Its fraction of the total variance.
        singular_values_: Of the centred and scaled matrix.
        noise_variance_: The mean variance of the components that were not kept.
        mean_: Of each feature.
        scale_: What each feature is divided by: 1, or with `scale` its standard deviation if it varies.
        n_components_, n_samples_, n_features_in_, feature_names_in_: As in scikit-learn.

    Example:
        >>> import gpupca
        >>> model = gpupca.PCA(1).fit([[0, 0], [2, 2], [4, 4]])
        >>> model.inverse_transform(model.transform([[3, 5]])).round(6).tolist()
        [[4.0, 4.0]]
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        scale: bool = False,
        solver: Solver = "auto",
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        threads: int | None = None,
        memory: str | int | None = None,
        gpu_memory: str | int | None = None,
        client: "Cluster | None" = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.scale = scale
        self.solver = solver
        self.random_state = random_state
        self.device = device
        self.threads = threads
        self.memory = memory
        self.gpu_memory = gpu_memory
        self.client = client

    def fit(self, X: Input, y: object = None) -> Self:
        """Find the components of `X`, which has samples in rows. `y` is ignored."""
        self._fit(self._validated(X, reset=True))
        return self

    def fit_transform(self, X: Input, y: object = None) -> Array:
        """Fit, and give the scores that fitting has computed anyway."""
        matrix = self._validated(X, reset=True)
        return self._output(self._fit(matrix), matrix)

    def transform(self, X: Input) -> Array:
        """The scores of the samples in `X`."""
        check_is_fitted(self)
        matrix = self._validated(X, reset=False)
        return self._output(self._result.transform(matrix, **self._resource_keywords()), matrix)

    def inverse_transform(self, X: Input) -> Array:
        """The points on the components that have the scores `X`, in the units of the features."""
        check_is_fitted(self)
        scores: Any = X if is_on_gpu(X) else check_array(X, dtype=[np.float64, np.float32])
        if scores.shape[1:] != (self.n_components_,):
            raise InputError(
                f"X should have {self.n_components_} columns of scores, not shape {scores.shape}"
            )
        dtype = np.result_type(scores.dtype, np.float32)
        axes = (self._divisors()[:, None] * self.components_ * self.scale_).astype(dtype)
        xp = array_namespace(scores)
        with on_device_of(scores):
            return scores @ xp.asarray(axes) + xp.asarray(self.mean_.astype(dtype))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _resource_keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("device", "threads", "memory", "gpu_memory", "client")}

    def _validated(self, X: Input, *, reset: bool) -> Any:
        # The first pass finds values that are not finite, and says where they are.
        checks = {
            "accept_sparse": ("csr", "csc"),
            "ensure_all_finite": False,
            "ensure_min_samples": 2 if reset else 1,
        }
        return validate_data(self, X, reset=reset, skip_check_array=is_on_gpu(X), **checks)

    def _fit(self, matrix: Any) -> np.ndarray:
        """Set the attributes, and give the scores."""
        check_switch("whiten", self.whiten)
        result = self._decomposed(matrix)
        make_largest_loadings_positive(result)
        n_samples = len(result.scores)
        variance = result.variance
        self.n_samples_ = n_samples
        self.n_components_ = len(variance)
        self.components_ = result.loadings.T
        self.mean_ = result.model.scaling.mean
        inverse_scale = result.model.scaling.inverse_scale
        self.scale_ = 1 / np.where(inverse_scale > 0, inverse_scale, 1)
        self.explained_variance_ = variance
        self.explained_variance_ratio_ = result.variance_ratio
        self.singular_values_ = np.sqrt(variance * (n_samples - 1))
        n_left = min(matrix.shape) - len(variance)
        self.noise_variance_ = (
            max(result.gene_variance.sum() - variance.sum(), 0.0) / n_left if n_left else 0.0
        )
        # New samples may vary in a feature that was constant, and scikit-learn projects that too.
        model = replace(result.model, scaling=replace(result.model.scaling, inverse_scale=1 / self.scale_))
        self._result = replace(
            result, scores=result.scores[:0].copy(), samples=result.samples[:0], model=model
        )
        return result.scores

    def _decomposed(self, matrix: Any) -> PCAResult:
        """Fit the components that `n_components` asks for. For a fraction, it tries more and more."""
        seed = int(check_random_state(self.random_state or 0).randint(2**31))
        options = Options(scale=self.scale, solver=self.solver, seed=seed, **self._resource_keywords())
        dataset = read(matrix, options, orient_frames=False)
        asked = self.n_components
        most = min(matrix.shape[0] - 1, matrix.shape[1])

        def leading(n_comps: int) -> PCAResult:
            decomposition, model = fit(dataset, replace(options, n_comps=n_comps), will_project=False)
            return PCAResult(**vars(decomposition), model=model)

        if asked is None or (isinstance(asked, Integral) and 1 <= asked <= most):
            return leading(int(asked or most))
        if not (isinstance(asked, Real) and 0 < asked < 1):
            raise InputError(
                f"n_components should be a fraction or a whole number from 1 to {most} "
                f"(n_samples={matrix.shape[0]}, n_features={matrix.shape[1]}), not {asked!r}"
            )
        result = leading(min(DEFAULT_COMPONENTS, most))
        while result.variance_ratio.sum() <= asked and len(result.variance) < most:
            result = leading(min(4 * len(result.variance), most))
        kept = slice(int(np.searchsorted(result.variance_ratio.cumsum(), asked, "right")) + 1)
        scores = result.scores[:, kept].copy()
        loadings = result.loadings[:, kept].copy()
        return replace(result, scores=scores, loadings=loadings, variance=result.variance[kept])

    def _divisors(self) -> np.ndarray:
        """What the scores are divided by. Whitening leaves components of mere rounding error alone."""
        variance = self.explained_variance_
        return np.sqrt(np.where(self.whiten & (variance > 1e-14 * variance[0]), variance, 1))

    def _output(self, scores: np.ndarray, matrix: Any) -> Array:
        """Whiten the scores if asked to, and put them on the input's device, in float32 if it is."""
        if self.whiten:
            scores /= self._divisors()
        stored = matrix.data if hasattr(matrix, "nnz") and is_on_gpu(matrix) else matrix
        xp = array_namespace(stored) if is_on_gpu(stored) else np
        with on_device_of(stored):
            return xp.asarray(scores, dtype=np.float32 if matrix.dtype == np.float32 else scores.dtype)
