"""A result as a notebook shows it."""

from html import escape

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.messages import count, listing
from gpupca.report.wording import NORMALIZATIONS, pc_names

_MOST_PCS, _MOST_GENES = 5, 4


def result_view(pca: Decomposition) -> str:
    """The sizes, and a row for each leading component with its variance and the genes at its ends."""
    method, fractions, labels = pca.method, pca.variance_ratio[:_MOST_PCS], pca.gene_labels
    loadings = pca.loadings.T[:_MOST_PCS]

    def genes_at_top(values: np.ndarray) -> str:
        strongest = np.argsort(-values, kind="stable")[:_MOST_GENES]
        return ", ".join(labels[strongest[values[strongest] > 0]])

    components = {
        "variance": [f"{fraction:.1%}" for fraction in fractions],
        "cumulative": [f"{fraction:.1%}" for fraction in np.cumsum(fractions)],
        "positive genes": [genes_at_top(values) for values in loadings],
        "negative genes": [genes_at_top(-values) for values in loadings],
    }
    facts = [
        count(len(pca.scores), "sample"),
        f"{len(labels):,} of {count(method.n_input_genes, 'gene')}",
        count(len(pca.variance), "component"),
        NORMALIZATIONS[method.normalize],
    ]
    columns = f"<p>Columns of samples: {escape(listing(pca.samples, 12))}</p>" if pca.samples.shape[1] else ""
    table = pd.DataFrame(components, index=pc_names(len(fractions))).to_html(border=0)
    heading = f"<p><b>PCAResult</b> · {' · '.join(facts)}</p>"
    # The classes keep Jupyter from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{columns}</div>'
