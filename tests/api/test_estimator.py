import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gpupca
from gpupca.backend.gpu_start import gpu_problem
from tests.matrices import structured

MATRIX, NEW = np.split(structured(230, 70), [200])
ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "mean_",
    "n_components_",
    "n_samples_",
]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


@estimator_checks.parametrize_with_checks([gpupca.PCA(), gpupca.PCA(1, whiten=True, scale=True)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_scikit_learns_checks_of_names(name):
    assert getattr(estimator_checks, name)("PCA", gpupca.PCA()) is None


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(("n_components", "whiten"), [(5, False), (5, True), (None, False), (0.9999, True)])
def test_it_agrees_with_scikit_learn(device, form, n_components, whiten):
    ours = gpupca.PCA(n_components, whiten=whiten, device=device)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(MATRIX)
    assert_close(ours.fit_transform(form(MATRIX)), theirs.transform(MATRIX))
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name))
    assert_close(scores := ours.transform(form(NEW)), theirs.transform(NEW))
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores))


def test_scale_and_a_constant_feature():
    matrix = np.column_stack([MATRIX[:, :6], np.full(len(MATRIX), 3.0)])
    model = gpupca.PCA(scale=True).fit(matrix)
    expected = make_pipeline(StandardScaler(), decomposition.PCA(6)).fit_transform(matrix)
    assert_close(model.transform(matrix)[:, :6], expected * np.sqrt(1 - 1 / len(matrix)))
    assert_close(model.inverse_transform(model.transform(NEW[:, :7])), NEW[:, :7])


def test_labelled_output_in_a_search():
    frame = pd.DataFrame(MATRIX).rename(index="s{}".format, columns="g{}".format)
    labels = decomposition.PCA(2).fit_transform(MATRIX)[:, 1] > 0
    pipeline = make_pipeline(gpupca.PCA(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3]}, cv=2).fit(frame, labels)
    scores = pickle.loads(pickle.dumps(search.best_estimator_[0])).transform(frame)
    assert list(scores.columns) == ["pca0", "pca1", "pca2"]
    assert scores.index.equals(frame.index)


@pytest.mark.parametrize("n_components", [0, 71, 1.5, "mle", -0.5])
def test_bad_numbers_of_components(n_components):
    with pytest.raises(gpupca.InputError, match="from 1 to 70"):
        gpupca.PCA(n_components).fit(MATRIX)


@pytest.mark.skipif(gpu_problem() is not None, reason="needs a GPU")
@pytest.mark.parametrize("is_sparse", [False, True])
def test_gpu_arrays_in_and_out(is_sparse):
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    on_gpu = csr_matrix(sparse.csr_matrix(MATRIX)) if is_sparse else cupy.asarray(MATRIX)
    ours, theirs = gpupca.PCA(4, whiten=True), decomposition.PCA(4, whiten=True, svd_solver="full")
    expected = theirs.fit_transform(MATRIX)
    assert_close(ours.fit_transform(on_gpu).get(), expected)
    assert_close((scores := ours.transform(on_gpu)).get(), expected)
    assert_close(ours.inverse_transform(scores).get(), theirs.inverse_transform(expected))


def test_the_rest_works_without_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; from gpupca import *; pca([[0, 1], [2, 4]]); "
    process = subprocess.run([sys.executable, "-c", program + "from gpupca import PCA"], capture_output=True)
    assert process.stderr.decode().strip().endswith("pip install 'gpupca[scikit-learn]'")


def test_signs_are_scikit_learns_where_two_loadings_nearly_tie():
    rng = np.random.default_rng(0)
    matrix = np.outer(rng.normal(size=50), [1, -1.0005, 0.2]) + rng.normal(0, 1e-5, (50, 3))
    ours, theirs = gpupca.PCA(1), decomposition.PCA(1)
    np.testing.assert_allclose(ours.fit_transform(matrix), theirs.fit_transform(matrix), atol=1e-8)
    np.testing.assert_allclose(ours.transform(matrix), theirs.transform(matrix), atol=1e-8)
