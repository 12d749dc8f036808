"""Graph and position files in public collections' layouts yield the expected graph or a specific error."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.io import mmwrite, savemat
from scipy.sparse import csr_array, save_npz

from qnet.core.errors import InputError
from qnet.network.topology import Topology
from tests.launching import ROOT

FILES = ROOT / "tests" / "inputs" / "files"
COMPOSED, DECOMPOSED = "Orl\u00e9ans", "Orle\u0301ans"
GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
TWO_NODE_XML = '<node id="a"/><node id="b"/><edge source="a" target="b"/>'


def build_graph(**keys):
    return Topology.model_validate(keys).build()


def get_links(graph):
    """Map each link, formatted as "tail head", to its weight."""
    links = zip(graph.links, graph.link_weights, strict=True)
    return {f"{graph.labels[a]} {graph.labels[b]}": w for (a, b), w in links if a < b or graph.directed}


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write_text


@pytest.mark.parametrize(
    ("name", "links", "directed"),
    [
        (
            "out.two-sides",
            "left-1 right-1,left-1 right-2,left-2 right-2,left-2 right-3,left-3 right-3",
            False,
        ),
        ("out.one-way", "1 2,2 3,3 4,4 1", True),
        ("out.timed", "1 2,1 3,2 3,3 4,4 5", False),
        ("named-ends.csv", "a b,b c", False),
        ("counted.edges", "0 1,1 2", False),
        ("three.net", "a b,b c", False),
        ("three.gexf", "0 1,1 2", False),
        ("three.mat", "0 1,1 2", False),
    ],
)
def test_public_collection_file_yields_expected_links(name, links, directed):
    graph = build_graph(file=str(FILES / name))
    assert get_links(graph) == dict.fromkeys(links.split(","), 1) and graph.directed == directed


def test_gml_weights_in_exponent_notation_are_parsed():
    assert get_links(build_graph(file=str(FILES / "exponents.gml"))) == {"0 1": 1e-5, "1 2": 0.5, "0 2": 2e-7}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lone-node.mtx", r"2 components: \{3\}"),
        ("three.dot", "Graphviz DOT format.*convert it to GML"),
        ("undeclared-node.graphml", "the node 'A', which the file does not declare"),
    ],
)
def test_invalid_public_collection_file_error_names_cause(name, message):
    with pytest.raises(InputError, match=message):
        build_graph(file=str(FILES / name))


@pytest.mark.parametrize("directed", [False, True])
def test_matrix_formats_preserve_weights_and_directions(tmp_path, directed):
    ring = np.roll(np.diag([0.5, 2, 3]), 1, axis=1)
    matrix = ring if directed else ring + ring.T
    mmwrite(tmp_path / "sparse.mtx", csr_array(matrix), symmetry="general")
    mmwrite(tmp_path / "dense.mtx", matrix)
    savemat(tmp_path / "dense.mat", {"W": matrix, "n": 3})
    savemat(tmp_path / "suite.mat", {"Problem": {"A": csr_array(matrix), "name": "ring"}})
    save_npz(tmp_path / "sparse.npz", csr_array(matrix))
    for path in tmp_path.iterdir():
        graph = build_graph(file=str(path))
        assert graph.directed == directed and graph.labels == list("123" if path.suffix == ".mtx" else "012")
        assert graph.links.tolist() == np.argwhere(matrix).tolist()
        assert graph.link_weights.tolist() == matrix[matrix != 0].tolist()


def test_weight_key_selects_matlab_variable(tmp_path):
    savemat(tmp_path / "a.mat", {"A": 1 - np.eye(2), "W": 3 - 3 * np.eye(2)})
    with pytest.raises(InputError, match=r"2 square matrices \(A, W\).*graph\.weight"):
        build_graph(file=str(tmp_path / "a.mat"))
    assert get_links(build_graph(file=str(tmp_path / "a.mat"), weight="W")) == {"0 1": 3}


@pytest.mark.parametrize(
    ("name", "text", "links"),
    [
        ("a.txt", "# Directed graph: a.txt\n1 2\n2 3\n3 1\n", {"1 2": 1, "2 3": 1, "3 1": 1}),
        ("out.a", "% asym unweighted\n1 2\n2 1\n", {"1 2": 1}),
        (
            "out.a",
            "% sym positive\n1 2 5 7\n2 3 6 8\n3 4 1 8\n4 5 1 9",
            {"1 2": 5, "2 3": 6, "3 4": 1, "4 5": 1},
        ),
        ("a.mtx", "%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1", {"1 2": 1}),
        ("a.net", "*Vertices 3\n*Arcs\n*Edges\n1 2 0.5\n2 3\n", {"1 2": 0.5, "2 3": 1}),
        ("a.net", "*Vertices 3\n*Arcs\n1 2\n3 1\n*Edges\n2 3\n", {"1 2": 1, "2 3": 1, "3 1": 1, "3 2": 1}),
        ("a.net", '% note\n*vertices 2\n1 "A"\n2 "A"\n*edges\n1 2\n', {"A (1) A (2)": 1}),
        ("a.net", "*Vertices 2\n*Matrix\n0 4\n4 0\n", {"1 2": 4}),
        ("a.net", "a b\nb c\n", {"a b": 1, "b c": 1}),
        ("a.txt", "a b {'weight': np.float64(0.5)}\n", {"a b": 0.5}),
        ("a.txt", "name1 name2\na b\n", {"a b": 1}),
        ("a.txt", "node1 node2\nnode2 node3\n", {"node1 node2": 1, "node2 node3": 1}),
        ("a.csv", "NA,NO\n0,6\n6,0\n", {"NA NO": 6}),
        ("a.csv", "a,b\nb,c\n", {"a b": 1, "b c": 1}),
        ("a.csv", "from_id,to_id\na,b\n", {"a b": 1}),
        ("a.csv", "source,target\n1.1,1.10\n", {"1.1 1.10": 1}),
        ("a.txt", "1.1 1.10\n", {"1.1 1.10": 1}),
        (
            "a.gml",
            "graph [ node [ id 0 label 1.1 ] node [ id 1 label 1.10 ] edge [ source 0 target 1 ] ]",
            {"1.1 1.10": 1},
        ),
        (
            "a.gml",
            'graph [ node [ id 0 label "1e5" ] node [ id 1 ] edge [ source 0 target 1 ] ]',
            {"1 1e5": 1},
        ),
        (
            "a.json",
            '{"nodes": [{"id": 1.1}, {"id": 1.10}], "links": '
            '[{"source": 1.1, "target": 1.10, "weight": 0.5}]}',
            {"1.1 1.10": 0.5},
        ),
        ("a.txt", f"a {COMPOSED}\n{DECOMPOSED} z\n", {f"a {COMPOSED}": 1, f"{COMPOSED} z": 1}),
        ("a.csv", f"a,{DECOMPOSED}\n{COMPOSED},z\n", {f"a {COMPOSED}": 1, f"{COMPOSED} z": 1}),
    ],
)
def test_file_yields_expected_links(write_file, name, text, links):
    assert get_links(build_graph(file=write_file(name, text))) == links


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("out.a", "% sym unweighted\n% 1 3 3\n1 2\n", r"2 components: \{3\}"),
        ("out.a", "% sym unweighted\n% 1 9000000000 1\n1 2\n", "9,000,000,000 agents"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", "must be square"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n9000000 9000000 1\n1 2\n", "needs 1 to"),
        (
            "a.mtx",
            "%%MatrixMarket matrix coordinate pattern general\n2 2 9000000000\n1 2\n",
            "exceed the limit",
        ),
        ("a.net", "*Vertices 3\n*Edges\n1 2\n", r"2 components: \{3\}"),
        ("a.net", "*Vertices 2\n*Edges\n1 2\n2 7\n", "the node '7'"),
        ("a.net", "*Vertices 2\n*Edges\n1 2 0,5\n", "the weight '0,5'"),
        ("a.net", "*Vertices 3\n*Edgeslist\n1 2 3\n", r"\*Edgeslist"),
        ("a.col", "c note\np edge 2 1\ne 1 2\n", "DIMACS"),
        ("a.txt", "7\n0 1\n1 2\n", "line 1: expected"),
        ("a.txt", "1 2 1 100\n2 3 1 101\n3 4 1 102\n4 5 1 103\n", "graph.format: adjacency"),
        ("a.csv", "n1,n2\nn3,n4\nn4,n5\n", "disconnected"),
        ("a.csv", "source,target\na,b\nsource,target\nb,c\n", "may be data or a header"),
        ("a.csv", "source,target,weight\n1,2,1\n2,3,1\nTotal,5,2\n", "row 4: 'Total'"),
        ("a.csv", ",a,b,All\na,0,1,1\nb,1,0,1\nAll,1,1,2\n", "row 4: 'All'"),
        (
            "a.graphml",
            GRAPHML.format(f'<graph>{TWO_NODE_XML}</graph><graph id="H">{TWO_NODE_XML}</graph>'),
            "not read 'H'",
        ),
        (
            "a.graphml",
            GRAPHML.format(f'<graph><node id="c"><graph id="c:">{TWO_NODE_XML}</graph></node></graph>'),
            "not read 'c:'",
        ),
        (
            "a.graphml",
            GRAPHML.format(f'<graph><node id="a"/>{TWO_NODE_XML}</graph>'),
            "several nodes have the id 'a'",
        ),
        (
            "a.json",
            json.dumps({"nodes": [{"id": "a"}], "links": [{"source": "a", "target": "A"}]}),
            "the node 'A'",
        ),
        ("a.gexf", (FILES / "three.gexf").read_text().replace('target="2"', 'target="A"'), "the node 'A'"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_or_ambiguous_file_is_rejected(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        build_graph(file=write_file(name, text))


@pytest.mark.parametrize(
    ("name", "text", "header", "links"),
    [
        ("a.csv", "airport,destination\na,b\nb,c\n", True, {"a b": 1, "b c": 1}),
        ("a.txt", "3 2\n1 2\n1 3\n", True, {"1 2": 1, "1 3": 1}),
        ("a.txt", "3 2\n1 2\n1 3\n", False, {"1 2": 1, "1 3": 1, "2 3": 1}),
        ("a.csv", "0,1,2\n" + "0,2,0.5\n1,2,0.5\n" * 3, True, {"0 2": 0.5, "1 2": 0.5}),
        ("a.csv", "0,1,2\n" + "0,2,0.5\n1,2,0.5\n" * 3, False, {"0 1": 2, "0 2": 0.5, "1 2": 0.5}),
    ],
)
def test_header_key_resolves_ambiguous_first_row(write_file, name, text, header, links):
    with pytest.raises(InputError, match="header: true"):
        build_graph(file=write_file(name, text))
    assert get_links(build_graph(file=write_file(name, text), header=header)) == links


@pytest.mark.parametrize(("name", "write_graph"), [("a.net", nx.write_pajek), ("a.gexf", nx.write_gexf)])
def test_networkx_files_preserve_weights_and_directions(tmp_path, name, write_graph):
    write_graph(nx.DiGraph([("a", "b", {"weight": 0.5}), ("b", "c d"), ("c d", "a")]), tmp_path / name)
    assert get_links(build_graph(file=str(tmp_path / name))) == {"a b": 0.5, "b c d": 1, "c d a": 1}


def test_missing_weight_attribute_is_reported(write_file):
    file = write_file("a.txt", "a b {'km': 4}\n")
    assert get_links(build_graph(file=file, weight="km")) == {"a b": 4}
    with pytest.raises(InputError, match="no column or attribute 'miles'"):
        build_graph(file=file, weight="miles")


@pytest.mark.parametrize(
    ("text", "labels"), [("0,0\n1,0\n2,0\n", ["0", "1", "2"]), ("a,0.5\n007,1\nb,2\n", ["007", "a", "b"])]
)
def test_positions_without_header_include_first_row(write_file, text, labels):
    assert build_graph(positions=write_file("a.csv", text), radius=5).labels == labels


def test_positions_with_integer_first_column_require_agent_column():
    file = str(FILES / "places.txt")
    with pytest.raises(InputError, match=r"first column.*agent_column: 0"):
        build_graph(positions=file, radius=1.5)
    graph = build_graph(positions={"file": file, "agent_column": 0}, radius=1.5)
    assert graph.labels == list("1234") and len(get_links(graph)) == 6
    graph = build_graph(positions={"file": file, "agent_column": False}, radius=1.5)
    assert get_links(graph) == {"0 1": 1, "1 2": 1, "2 3": 1}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"station": ["a", "b", "Total"]}, "'Total' looks like a summary"),
        ({"station": ["a", COMPOSED, DECOMPOSED]}, "occurs in 2 rows"),
        ({"station": ["a", None, "b"]}, "the label is missing"),
        ({"code": [30, 10, 20]}, "agent_column: code"),
    ],
)
def test_invalid_or_ambiguous_position_labels_are_rejected(tmp_path, columns, message):
    frame = pd.DataFrame(columns | {"x": [0, 1, 2], "y": 0})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.parquet"):
        with pytest.raises(InputError, match=message):
            build_graph(positions=source, radius=5)


@pytest.mark.parametrize("arrow", ["-", "--", "->", "<->"])
def test_arrow_between_endpoints_is_rejected(arrow, write_file):
    with pytest.raises(InputError, match="line 1: expected 'from to'"):
        build_graph(file=write_file("links.txt", f"1 {arrow} 2\n2 {arrow} 3\n3 {arrow} 4\n4 {arrow} 1\n"))


def test_link_id_column_is_not_read_as_endpoint(write_file):
    graph = build_graph(file=write_file("links.csv", "link,node_a,node_b\n1,2,3\n2,3,4\n3,4,1\n4,1,3\n"))
    assert set(get_links(graph)) == {"2 3", "3 4", "1 4", "1 3"}
