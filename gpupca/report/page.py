"""report.html: one file that needs no network."""

from html import escape
from importlib.util import find_spec
from pathlib import Path

from gpupca.errors import RunError
from gpupca.messages import count
from gpupca.report import wording
from gpupca.report.content import Content
from gpupca.report.methods import methods_paragraph
from gpupca.report.page_data import MOST_FINDINGS, listed_findings, page_data
from gpupca.report.page_json import embed
from gpupca.report.verdicts import verdicts

_ASSETS = Path(__file__).with_name("assets")
# Each script may use those before it.
_SCRIPTS = (
    *("common", "plots", "labels", "scatter", "explorer", "components", "genes", "corrected", "sums"),
    *("distances", "table", "print", "main"),
)


def render(content: Content) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    data = page_data(content)
    libraries = [_plotly_js()] if data["scores"] else []
    return environment.get_template("report.html").render(
        content=content,
        pca=content.pca,
        assessment=content.assessment,
        wording=wording,
        count=count,
        most_findings=MOST_FINDINGS,
        verdicts=verdicts(content.assessment),
        findings=listed_findings(content.assessment),
        methods=methods_paragraph(content),
        data=data,
        embedded=embed(data),
        style=_read(_ASSETS / "report.css"),
        scripts=[
            _read(path) for path in (*libraries, *(_ASSETS / "scripts" / f"{name}.js" for name in _SCRIPTS))
        ],
    )


def notebook_view(content: Content) -> str:
    """The page in a frame, which keeps its styles and scripts apart from the notebook's."""
    return (
        f'<iframe srcdoc="{escape(render(content))}" sandbox="allow-scripts allow-downloads" '
        'title="gpupca report" style="width: 100%; height: 800px; border: 0"></iframe>'
    )


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _plotly_js() -> Path:
    spec = find_spec("plotly")  # finds the package without importing it
    if spec is None or spec.origin is None:
        raise RunError("The report needs plotly: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
