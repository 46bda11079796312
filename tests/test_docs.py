"""The code of the README, the docs and the examples runs, each file in an empty folder."""

import re
import runpy
import shutil
from pathlib import Path

import c_tools
import matplotlib.pyplot as plt
import pytest

import mpcc_hybrid as mh

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_page_runs(page):
    if page.name in ("tutorial.md", "export.md") and not shutil.which("cc"):
        pytest.skip("no C compiler")
    exec(compile("\n".join(code_of(page)), page.name, "exec"), {"__name__": "__main__"})
    if page.name == "export.md":
        Path("firmware/main.c").write_text(code_of(page, "c")[0])
        c_tools.run("cc", *c_tools.STRICT, "main.c", "tank.c", "-lm", folder="firmware")
        assert c_tools.run("firmware/a.out", folder=".") == "level 55.0\n"


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_example_runs(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES if page.name != "reference.md")
    assert [name for name in mh.__all__ if not (getattr(mh, name).__doc__ and re.search(rf"\b{name}\b", text))] == []


def test_the_reference_lists_exactly_the_public_names():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: mpcc_hybrid\.(\w+)$", text, re.MULTILINE)) == sorted(mh.__all__)
