"""The HTML page, and what a notebook shows of a report or a result."""

from html import escape
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.errors import RunError
from gpupca.messages import count, listing
from gpupca.quality.results import Evaluation
from gpupca.report import wording
from gpupca.report.methods import methods_paragraph
from gpupca.report.page_data import MOST_FINDINGS, embed, listed_findings, page_data
from gpupca.report.wording import NORMALIZATIONS, pc_names, verdicts

_ASSETS = Path(__file__).with_name("assets")
# Each script may use those before it.
_SCRIPTS = (
    *("common", "plots", "labels", "scatter", "explorer", "components", "genes", "corrected", "sums"),
    *("distances", "table", "print", "main"),
)

# In a notebook's view of a result.
_MOST_PCS = 5
_MOST_GENES = 4  # at each end of a component


def render(evaluation: Evaluation) -> str:
    """The report as one HTML page, which holds its data, styles and scripts."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    data = page_data(evaluation)
    libraries = [_plotly_js()] if data["scores"] else []
    scripts = [*libraries, *(_ASSETS / "scripts" / f"{name}.js" for name in _SCRIPTS)]
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        pca=evaluation.pca,
        assessment=evaluation.assessment,
        wording=wording,
        count=count,
        most_findings=MOST_FINDINGS,
        verdicts=verdicts(evaluation.assessment),
        findings=listed_findings(evaluation.assessment),
        methods=methods_paragraph(evaluation),
        data=data,
        embedded=embed(data),
        style=_read(_ASSETS / "report.css"),
        scripts=[_read(path) for path in scripts],
    )


def notebook_view(evaluation: Evaluation) -> str:
    """The page in a frame, which keeps its styles and scripts apart from the notebook's."""
    return (
        f'<iframe srcdoc="{escape(render(evaluation))}" sandbox="allow-scripts allow-downloads" '
        'title="gpupca report" style="width: 100%; height: 800px; border: 0"></iframe>'
    )


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _plotly_js() -> Path:
    spec = find_spec("plotly")  # finds the package without importing it
    if spec is None or spec.origin is None:
        raise RunError("The report needs plotly: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def result_view(pca: Decomposition) -> str:
    """A result as HTML: its sizes, and each leading component's variance and the genes at its ends."""
    method = pca.method
    fractions = pca.variance_ratio[:_MOST_PCS]
    labels = pca.gene_labels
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
