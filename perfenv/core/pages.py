"""Self-contained HTML pages, rendered from Jinja templates."""

import base64
import io
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_LIST = 500


def render(template: Path, **values: object) -> str:
    """The page that `template` makes of `values`, which are escaped. An undefined name is an error.

    A template may extend those beside it, and use the filters `as_json` and `as_base64`.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as_json"] = lambda value: json.dumps(_abridged(value), ensure_ascii=False)
    environment.filters["as_base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template.name).render(values)


def _abridged(value: Any) -> Any:
    """With only the first entries of each long list, such as the weights of a network."""
    if isinstance(value, dict):
        return {key: _abridged(own) for key, own in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > _LONGEST_LIST:
        value = [*value[:3], f"and {len(value) - 3:,} more, all kept in study.json"]
    return list(map(_abridged, value))


def figure_bytes(figure: "Figure", format: str = "png", **options: Any) -> bytes:
    """The file that `figure.savefig` writes with these options."""
    with warnings.catch_warnings():  # the tables show a name whose letters the font lacks
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file := io.BytesIO(), format=format, **options)
    return file.getvalue()
