import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import tfedit
from click.testing import CliRunner
from tfedit.cli import main

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")


def tower(layers, name="layer_{}/".format):
    g = tfedit.Graph()
    last = g.add("Placeholder", name="x", attrs={"dtype": "float32"})
    for layer in range(layers):
        scaled = g.add(
            "Mul", [last, g.const(np.float32(layer), name=f"{name(layer)}w")], name=f"{name(layer)}mul"
        )
        last = g.add("Relu", [scaled], name=f"{name(layer)}relu")
    return g


def boxes(drawing):
    """The DOT statement of each box, by its title."""
    statements = re.findall(r"^\s*n\d+ \[label=<<B>(.*?)</B>(.*)$", drawing.dot, re.MULTILINE)
    return {title.replace("<BR/>", ""): rest for title, rest in statements}


def arrows(drawing):
    titles = dict(re.findall(r"(n\d+) \[label=<<B>(.*?)</B>", drawing.dot))
    found = re.findall(r"(n\d+) -> (n\d+) (.*)", drawing.dot)
    return {(titles[source], titles[target]): style for source, target, style in found}


def texts(drawing):
    return [element.text for element in ElementTree.fromstring(drawing.svg).findall(".//{*}text")]


def test_a_neighbourhood():
    drawn = boxes(tower(5).draw("layer_2/mul:0", depth=1))
    assert set(drawn) == {"layer_2/mul", "layer_2/w", "layer_1/relu", "layer_2/relu"}
    assert "+1 input" in drawn["layer_1/relu"] and "+1 consumer" in drawn["layer_2/relu"]


def test_the_kinds_of_edge_look_different():
    g = tower(2)
    g.add_control_input("layer_1/relu", "x")
    g.colocate("layer_1/relu", "layer_0/w")
    drawn = arrows(g.draw("layer_1/relu", depth=1))
    for source, style in [("layer_1/mul", "solid"), ("x", "dashed"), ("layer_0/w", "dotted")]:
        assert f"style={style}" in drawn[source, "layer_1/relu"]


def test_a_hub_does_not_crowd_the_picture():
    g = tower(1)
    for _ in range(5000):
        g.add("Neg", ["x"])
    drawn = boxes(g.draw("x"))
    assert len(drawn) < 25 and "+4,986 consumers" in drawn["x"]


def test_scopes_open_as_far_as_there_is_room():
    g = tower(4)
    assert len(boxes(g.draw(max_nodes=5))) == 5
    assert ("layer_0/", "layer_1/") in arrows(g.draw(max_nodes=5))
    assert g.draw().dot.count("subgraph") == 4 and "box3d" not in g.draw().dot
    assert set(boxes(g.draw(scope="layer_1"))) == {"w", "mul", "relu"}


@needs_dot
@pytest.mark.parametrize(
    "name",
    ["layer_{}/".format, "flat_{}_".format, "a/b/c/{}/".format, lambda n: "deep/" * (n % 400) + f"{n}/"],
)
@pytest.mark.parametrize("most", [1, 7, 60])
def test_a_huge_graph_is_bounded_and_all_there(name, most):
    g = tower(3000, name)
    drawing = g.draw(max_nodes=most)
    labels = re.findall(r"\tn\d+ \[label=.*", drawing.dot)
    sizes = [re.search(r">([\d,]+) nodes<", label) for label in labels]
    assert len(labels) <= most and sum(int(size[1].replace(",", "")) if size else 1 for size in sizes) == len(
        g
    )
    assert texts(drawing)


def test_a_dense_graph_has_bounded_arrows():
    g = tower(0)
    for _ in range(50):
        g.add("AddN", [list(g)])
    drawing = g.draw()
    assert len(arrows(drawing)) == 180 and "1,095 connections not shown" in drawing.dot
    assert len({target for _, target in arrows(drawing)}) == 50


def test_a_diff():
    a = tower(30)
    b = a.copy()
    b.replace_uses("layer_5/relu", b.add("Tanh", ["layer_5/mul"], name="tanh"))
    b.remove("layer_5/relu")
    b.rename("layer_6/w", "scale")
    drawing = tfedit.diff(a, b).draw()
    assert set(boxes(drawing)) == {
        "+ tanh",
        "- layer_5/relu",
        "~ layer_6/mul",
        "~ scale",
        "layer_5/mul",
        "layer_6/relu",
    }
    assert "was layer_6/w" in boxes(drawing)["~ scale"]
    colours = {ends: re.search('color="(.*?)"', style)[1] for ends, style in arrows(drawing).items()}
    assert len({colours[source, "~ layer_6/mul"] for source in ("+ tanh", "- layer_5/relu", "~ scale")}) == 3
    assert "No differences" in tfedit.diff(a, a).draw().dot


def test_a_huge_diff_is_bounded():
    drawing = tfedit.diff(tower(10), tower(2000)).draw()
    assert len(boxes(drawing)) <= 60 and "changed nodes not shown" in drawing.dot


@needs_dot
@pytest.mark.parametrize(
    "name",
    [
        'a" [URL="x',
        "<script>x()</script>",
        "a&amp;b&c;",
        "\\N\\G\\l\\",
        "<<B>a",
        "}{|;",
        "é→名",
        "]]>'--",
        "\x1b\0\n",
    ],
)
def test_names_stay_text(name):
    spelled = "".join(f"\\{byte:03o}" for byte in name.encode())
    nodes = (
        f'node {{ name: "{spelled}{end}" op: "{spelled}" device: "{spelled}" }}' for end in ("", "/a", "/b")
    )
    g = tfedit.load("".join(nodes).encode())
    shown = name if name.isprintable() else name.encode("unicode_escape").decode()
    for drawing in (g.draw(list(g)), g.draw(), tfedit.diff(tfedit.Graph(), g).draw()):
        assert texts(drawing).count(shown) >= 6
        assert not re.search("<script|<a |\x1b", drawing.svg) and "\x1b" not in drawing.dot


@needs_dot
def test_files_notebooks_and_the_command(tmp_path):
    g = tower(2)
    g.save(model := str(tmp_path / "model.pb"))
    tower(3).save(longer := str(tmp_path / "longer.pb"))
    assert g.draw(path=tmp_path / "a.svg")._repr_svg_() == (tmp_path / "a.svg").read_text()
    assert texts(tfedit.Graph().draw()) == []

    def run(*arguments):
        return CliRunner().invoke(main, ["draw", model, *arguments])

    assert run("x", "--depth", "1").stdout == g.draw("x", depth=1).dot
    assert "+ layer_2/relu" in run("--diff", longer, "--format", "svg").stdout
    assert run("-o", str(tmp_path / "a.png")).exit_code == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert run("x", "--scope", "layer_0").exit_code == 2
    for arguments, message in [
        (["layer_0/rel"], "layer_0/relu"),
        (["--scope", "layer0"], "no scope named"),
        (["-o", model], "must end in"),
    ]:
        assert run(*arguments).exit_code == 1 and message in run(*arguments).stderr


def test_what_is_missing_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(tfedit.MissingExtraError, match="`dot` program"):
        tower(1).draw().render("svg")
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(tfedit.MissingExtraError, match="`draw` extra"):
        tower(1).draw()


def test_a_function_keeps_its_variables_with_their_readers(tmp_path):
    g = tfedit.Graph()
    f = g.functions.add("f")
    last = f.add_argument("x", "float32")
    for layer in range(3):
        handle = f.add_argument(f"handle_{layer}", "resource")
        value = f.add("ReadVariableOp", [handle], name=f"layer_{layer}/read", attrs={"dtype": "float32"})
        last = f.add("Mul", [last, value], name=f"layer_{layer}/mul")
    f.add_output(last, "y")
    assert list(boxes(f.draw(max_nodes=5))) == ["x", "layer_0/", "layer_1/", "layer_2/", "y"]
    assert {"handle_1", "read", "mul"} <= set(boxes(f.draw()))
    g.save(model := str(tmp_path / "model.pb"))
    assert CliRunner().invoke(main, ["draw", model, "--function", "f"]).stdout == f.draw().dot

    other = g.copy()
    other.functions["f"].rename("layer_1/mul", "product")
    assert "function f" in tfedit.diff(g, other).draw().dot
