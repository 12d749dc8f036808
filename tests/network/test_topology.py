"""Graph kinds, the formats that NetworkX and pandas write, and the placement of agents on ranks."""

import json
from itertools import permutations
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from qnet.core.errors import InputError
from qnet.network.placement import assign_ranks
from qnet.network.topology import Topology

INPUTS = Path(__file__).parents[1] / "inputs"
EDGE_WEIGHTS = {("NA", "NO"): 0.5, ("NA", "SE"): 2.0, ("NO", "SE"): 1.0, ("007", "SE"): 1.5}


def build_graph(**keys):
    return Topology.model_validate(keys).build()


def build_from_text(directory, name, text, **keys):
    (directory / name).write_text(text, encoding="utf-8")
    return build_graph(file=str(directory / name), **keys)


def get_edges(graph):
    links = zip(graph.links, graph.link_weights, strict=True)
    return {(graph.labels[a], graph.labels[b]): w for (a, b), w in links if a < b or graph.directed}


def test_agent_order_is_independent_of_edge_order():
    for edges in permutations([[0, 2], [2, 10], [10, 1]]):
        graph = build_graph(edges=edges)
        assert graph.labels == ["0", "1", "2", "10"]
        assert graph.links.tolist() == [[0, 2], [1, 3], [2, 0], [2, 3], [3, 1], [3, 2]]
    assert build_graph(edges=[["n10", "n2"], ["n2", 5]]).labels == ["5", "n2", "n10"]


def test_duplicate_edges_self_loops_and_zero_weights_are_dropped():
    graph = build_graph(edges=[[0, 1, 2], [1, 0, 3], [1, 1], [1, 2], [0, 2, 0]])
    assert get_edges(graph) == {("0", "1"): 3, ("1", "2"): 1}


WRITERS = {
    "attributes.edgelist": nx.write_edgelist,
    "compressed.edgelist.gz": nx.write_edgelist,
    "compressed.graphml.gz": nx.write_graphml,
    "compressed.csv.gz": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "numbered.csv": lambda graph, path: pd.DataFrame(graph.edges(data="weight")).to_csv(path, index=False),
    "indexed.csv": lambda graph, path: pd.DataFrame(graph.edges(data="weight")).to_csv(path),
    "numbered.parquet": lambda graph, path: pd.DataFrame(graph.edges(data="weight")).to_parquet(path),
    "matrix.parquet": lambda graph, path: nx.to_pandas_adjacency(graph).to_parquet(path),
    "weighted.txt": nx.write_weighted_edgelist,
    "commas.txt": lambda graph, path: nx.write_weighted_edgelist(graph, path, delimiter=","),
    "links.csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "links.parquet": lambda graph, path: nx.to_pandas_edgelist(graph).to_parquet(path),
    "matrix.csv": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path),
    "headed-matrix.csv": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path, index=False),
    "graph.gml": nx.write_gml,
    "graph.graphml": nx.write_graphml,
    "graph.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges="links"))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_all_formats_yield_same_graph(tmp_path, name):
    WRITERS[name](
        nx.Graph([(*endpoints, {"weight": weight}) for endpoints, weight in EDGE_WEIGHTS.items()]),
        tmp_path / name,
    )
    assert get_edges(build_graph(file=str(tmp_path / name))) == EDGE_WEIGHTS


@pytest.mark.parametrize("agents", [2, 3, 5])
def test_unlabelled_matrix_is_not_read_as_edge_list(tmp_path, agents):
    matrix = nx.to_numpy_array(nx.path_graph(agents))
    np.save(tmp_path / "a.npy", matrix)
    np.savetxt(tmp_path / "a.csv", matrix, "%d", ",")
    np.savetxt(tmp_path / "a.txt", matrix)
    pd.DataFrame(matrix.astype(int)).to_csv(tmp_path / "b.csv", index=False)
    for name in ("a.npy", "a.csv", "a.txt", "b.csv"):
        assert get_edges(build_graph(file=str(tmp_path / name))) == get_edges(
            build_graph(kind="path", agents=agents)
        )


@pytest.mark.parametrize(
    ("rows", "keys", "links"),
    [
        ("0,1/1,2/2,3/3,0", {}, "01 03 12 23"),
        ("0,1/0,2/0,3", {}, "01 02 03"),
        ("0,1/1,2/1,3", {"format": "edges"}, "01 12 13"),
        ("Unnamed: 0,0,1/0,1,2/1,2,3/2,3,4", {}, "12 23 34"),
        ("0,1,2/0,1,1/1,2,1/2,3,1/3,4,1", {}, "01 12 23 34"),
    ],
)
def test_later_rows_distinguish_numbered_header_from_link(tmp_path, rows, keys, links):
    graph = build_from_text(tmp_path, "a.csv", rows.replace("/", "\n"), **keys)
    assert get_edges(graph) == dict.fromkeys(map(tuple, links.split()), 1)


def test_networkx_graph_is_converted_and_validated():
    nx_graph = nx.Graph(
        [(*endpoints, {"weight": np.float32(weight)}) for endpoints, weight in EDGE_WEIGHTS.items()]
    )
    for graph in (nx_graph, nx_graph.to_directed(), nx.MultiGraph(nx_graph)):
        assert get_edges(Topology.model_validate(graph).build()) == EDGE_WEIGHTS
    with pytest.raises(ValueError, match="two nodes have the same label"):
        Topology.model_validate(nx.Graph([(1, "1"), ("1", 2)]))
    assert Topology.model_validate(nx.cycle_graph(3, nx.DiGraph)).build().directed
    nx_graph.add_node("isolated")
    with pytest.raises(InputError, match=r"2 components: \{isolated\}"):
        Topology.model_validate(nx_graph).build()


def test_dataframe_index_labels_positions(tmp_path):
    positions = pd.DataFrame({"x": [2, 0, 1], "y": 0}, list("cab"))
    positions.to_csv(tmp_path / "positions.csv")
    for source in (positions, tmp_path / "positions.csv"):
        assert get_edges(build_graph(positions=source, radius=1)) == {("a", "b"): 1, ("b", "c"): 1}


def test_three_weighted_edges_are_not_read_as_matrix(tmp_path):
    graph = build_from_text(tmp_path, "a.csv", "0,1,5\n1,2,6\n2,0,7\n")
    assert get_edges(graph) == {("0", "1"): 5, ("1", "2"): 6, ("0", "2"): 7}


def test_spreadsheet_export_yields_weighted_triangle():
    graph = build_graph(file=str(INPUTS / "links-spreadsheet.csv"))
    assert get_edges(graph) == {
        ("Genève", "Zürich"): 0.5,
        ("Genève", "Lab #2"): 1.25,
        ("Lab #2", "Zürich"): 1,
    }


def test_edge_list_accepts_comments_header_and_quotes(tmp_path):
    graph = build_from_text(tmp_path, "a.txt", '\ufeff# links\nfrom to\n"New York" b#2  # busy\r\n\nb#2\tc\n')
    assert get_edges(graph) == {("b#2", "New York"): 1, ("b#2", "c"): 1}


def test_gml_accepts_duplicate_labels_and_links(tmp_path):
    text = """graph [ node [ id 0 label "A" ] node [ id 1 label "A" ] node [ id 2 label "Zürich" ]
        edge [ source 0 target 1 km 4 ] edge [ source 1 target 0 km 4 ] edge [ source 2 target 2 ]
        edge [ source 1 target 2 km 9 ] ]"""
    graph = build_from_text(tmp_path, "a.gml", text, weight="km")
    assert get_edges(graph) == {("A (0)", "A (1)"): 4, ("A (1)", "Zürich"): 9}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 1\n2\n3 4\n", "line 2: expected"),
        ("a.txt", "a b 0,5\nb c 1,5\n", "line 1: the weight '0,5'"),
        ("a.txt", "a b -1\n", "cannot be negative"),
        ("a.csv", "source,target\na,b\nb,\n", "row 3: an endpoint is missing"),
        ("a.csv", "0,1,0,0\n1,0,1,0\n0,1,0,x\n0,0,1,0\n", "row 3, column 4"),
        ("a.csv", ",A,B,C\na,0,1,0\nb,1,0,2\nc,0,2,0\n", "matching row and column labels"),
        ("a.txt", "Ann Lee Bob {}\n", '"quotes"'),
        ("a.csv", "0,\n1,\n2,\n", "3 rows of 1 columns"),
        ("a.txt", "Ann Lee Bob\n", '"quotes"'),
        ("a.csv", "0,1\n1,2\n2,3\n3,4\n4,1\n", "may be data or a header"),
        ("a.csv", "0,1\n2,3\n", "disconnected"),
        ("a.gml", "graph [ node [", "cannot be read as"),
        ("a.json", "[" * 5000, "cannot be read as"),
        ("a.json", "{}", "not node-link JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_error_names_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        build_from_text(tmp_path, name, text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"edges": [[0, 1], [2, 3]]}, r"2 components: \{0, 1\}, \{2, 3\}"),
        ({"edges": [[0, 1], [1, 2]], "directed": True}, "not strongly connected"),
        ({"edges": [[0]]}, "an edge must be"),
        ({"kind": "geometric", "agents": 30, "radius": 0.01}, "increase graph.radius"),
        ({"kind": "complete", "agents": 100_000}, "exceed the limit"),
        ({"kind": "hypercube", "agents": 12}, "8 or 16"),
        ({"kind": "torus", "agents": 13}, "prime"),
        ({"kind": "random-regular", "agents": 5, "degree": 3}, "even"),
        ({"positions": [[0, 0]]}, "either 'radius' or 'neighbours'"),
    ],
)
def test_invalid_settings_error_names_cause(keys, message):
    with pytest.raises(ValueError, match=message):
        build_graph(**keys)


def test_positions_are_linked_by_radius_neighbours_and_geographic_distance(tmp_path):
    expected = {("0", "1"): 1, ("1", "2"): 1}
    assert get_edges(build_graph(positions=[[0.1, 0], [0.4, 0], [0.7, 0]], radius=0.3)) == expected
    assert get_edges(build_graph(positions=[0, 1, 5], neighbours=1)) == expected
    # A degree of longitude is 55.6 km at 60° north, also across the date line.
    table = pd.DataFrame({"name": [2, 1, 0], "lat": 60, "lon": [-179.5, 179.5, 178.5], "height": [0, 900, 0]})
    table.to_csv(tmp_path / "positions.csv", index=False)
    assert get_edges(build_graph(positions=tmp_path / "positions.csv", radius=56)) == expected
    with pytest.raises(InputError, match="disconnected"):
        build_graph(positions=tmp_path / "positions.csv", radius=55)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("ring", nx.cycle_graph(16)),
        ("path", nx.path_graph(16)),
        ("complete", nx.complete_graph(16)),
        ("star", nx.star_graph(15)),
        ("grid", nx.grid_2d_graph(4, 4)),
        ("torus", nx.grid_2d_graph(4, 4, periodic=True)),
        ("hypercube", nx.hypercube_graph(4)),
        ("exponential", nx.circulant_graph(16, [1, 2, 4, 8])),
    ],
)
def test_generators_match_networkx(kind, expected):
    numbered = nx.convert_node_labels_to_integers(expected, ordering="sorted").to_directed()
    assert build_graph(kind=kind, agents=16).links.tolist() == sorted(map(list, numbered.edges))
    assert build_graph(kind=kind, agents=1).links.shape == (0, 2)


@pytest.mark.parametrize("kind", ["geometric", "erdos-renyi", "small-world", "scale-free", "random-regular"])
@pytest.mark.parametrize("agents", [2, 3, 12, 101])
def test_random_graphs_are_connected_and_determined_by_seed(kind, agents):
    first, same_seed, other_seed = (
        build_graph(kind=kind, agents=agents, seed=seed).links.tolist() for seed in (0, 0, 1)
    )
    assert len(nx.node_connected_component(nx.Graph(first), 0)) == agents
    assert first == same_seed
    assert first != other_seed or agents <= 3


@pytest.mark.parametrize("kind", ["star", "geometric", "ring"])
@pytest.mark.parametrize("ranks", [1, 2, 7, 29, 30])
def test_placement_is_balanced_and_deterministic(kind, ranks):
    graph = build_graph(kind=kind, agents=30)
    agent_ranks = assign_ranks(graph, ranks)
    assert sorted(np.bincount(agent_ranks)) == sorted(map(len, np.array_split(range(30), ranks)))
    assert (agent_ranks == assign_ranks(graph, ranks)).all()
    assert ranks < 30 or agent_ranks.tolist() == list(range(30))


def test_placement_finds_minimum_cut_of_shuffled_ring():
    order = np.random.default_rng(0).permutation(200)
    graph = build_graph(edges=np.column_stack([order, np.roll(order, 1)]).tolist())
    link_ranks = assign_ranks(graph, 4)[graph.links]
    assert (link_ranks[:, 0] < link_ranks[:, 1]).sum() == 4


@pytest.mark.parametrize("name", ["links.edgelist", "links.csv"])
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("0 1/1 2", "012"),
        ("1 2/2 3", "123"),
        ("3 5/5 3", "35"),
        ("0 1 2/1 2 3/2 3 4", "0123"),
        ("0 7/7 0", "01"),
        ("1 1 0/1 1 1/0 1 1", "012"),
        ("0.75 0.25/0.25 0.75", "01"),
    ],
)
def test_short_edge_list_is_distinguished_from_symmetric_matrix(rows, labels, name, tmp_path):
    text = rows.replace("/", "\n").replace(" ", "," if name.endswith(".csv") else " ")
    graph = build_from_text(tmp_path, name, text)
    assert graph.labels == list(labels) and len(graph.links) == 2 * (len(labels) - 1)
