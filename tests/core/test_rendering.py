import json

from perfenv.core.pages import render


def test_a_page_lists_the_costs_of_a_large_shop_in_full(tmp_path):
    (template := tmp_path / "page.jinja").write_text("{{ costs | as_json }}")
    assert json.loads(render(template, costs=list(range(200)))) == list(range(200))
