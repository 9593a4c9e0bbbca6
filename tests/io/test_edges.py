"""Which columns are an edge's, which spellings are one node, and the formats that describe a graph."""

import gzip
import re
import shlex
from pathlib import Path

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from support import data, mapfold, rows
from support import graph_read as read

import mapfold as mf


def advised(error):
    """The keywords of the first remedy that a message advises."""
    keywords = re.search(r"(?m)^If .*, give (.*)$|no edge, give (.*)$", str(error))[0].rpartition(", give ")[2]
    return eval(f"dict({keywords})")


def asked_and_answered(source, **options):
    with pytest.raises(mf.InputError) as question:
        read(source, directed=True, **options)
    return read(source, directed=True, **{**options, **advised(question.value)})


@pytest.mark.parametrize(
    ("text", "arcs"),
    [
        ("Interaction ID,one,other\n1,a,b\n2,b,c\n", [("a", "b"), ("b", "c")]),
        ("trip,start,end\n1,1,2\n2,2,3\n3,3,1\n", [(1, 2), (2, 3), (3, 1)]),
        ("t1 a b\nt2 b c\n", [("a", "b"), ("b", "c")]),
        ("a pp b\nb pp c\nc pd a\n", [("a", "b"), ("b", "c"), ("c", "a")]),
        ("e 1 2\ne 2 3\n", [(1, 2), (2, 3)]),
        ("2019 1 2\n2019 2 1\n", [(1, 2), (2, 1)]),
        ("src dst time\n1 2 5\n2 3 6\n", [(1, 2), (2, 3)]),
        ("1 2 1082040961\n1 3 1082155839\n", [(1, 2), (1, 3)]),
        ("1 2020 2\n2 2020 1\n", [(1, 2), (2, 1)]),
    ],
)
def test_a_table_with_another_reading_asks_and_the_advice_is_right(run, file, text, arcs):
    path = file("e.txt", text)
    assert [arc[:2] for arc in run(asked_and_answered, path)[1]] == arcs


@pytest.mark.parametrize(
    ("header", "more"),
    [
        ("boss,aide,valid_from,valid_to", "2020-01-01,2021-01-01"),
        ("boss,aide,year_from,year_to", "2020,2021"),
        ("client,server,src_port,dst_port", "80,443"),
        ("start_node,end_node,from_km,to_km", "0.5,1.5"),
        ("tf,target,source", "ENCODE"),
        ("origin_airport,destination_airport,airline", "XY"),
    ],
)
def test_other_columns_called_from_and_to_are_no_ends(file, header, more):
    path = file("e.csv", f"{header}\na,b,{more}\nb,c,{more}\nb,a,{more}\n")
    assert read(path, unweighted=True, header=True)[1] == [("a", "b", 1), ("b", "a", 1), ("b", "c", 1)]


@pytest.mark.parametrize("header", ["dest,origin,km", "end_node,start_node,km", "receiver,sender,km"])
def test_the_target_may_come_first(file, header):
    assert read(file("e.csv", f"{header}\nb,a,5\nc,b,6\n"), directed=True)[1] == [("a", "b", 5), ("b", "c", 6)]


def test_triples_of_integers_and_the_keys_of_parallel_edges_ask():
    triples = np.random.default_rng(0).integers(0, (200, 5, 200), (300, 3))
    np.savetxt("e.txt", triples, "%d")
    assert asked_and_answered("e.txt")[1] == sorted((a, b, 1) for a, _, b in triples.tolist())
    assert asked_and_answered(nx.MultiDiGraph([(1, 2), (2, 3)]).edges)[1] == [(1, 2, 1), (2, 3, 1)]


@pytest.mark.parametrize("text", ["0,1,2\na,b,5\nb,c,6\n", '"from" "to" "km"\n"1" "a" "b" 5\n"2" "b" "c" 6\n'])
def test_headers_as_pandas_and_r_write_them(file, text):
    assert read(file("e.txt", text), directed=True)[1] == [("a", "b", 5), ("b", "c", 6)]


def test_durations_are_seconds_in_a_frame_and_in_its_csv(file):
    frame = pd.DataFrame({"from": [1, 2], "to": [2, 1], "duration": pd.to_timedelta(["1h", "26h"])})
    frame.to_csv("e.csv", index=False)
    assert read(frame)[1] == read("e.csv")[1] == [(1, 2, 3600), (2, 1, 93_600)]
    with pytest.raises(mf.InputError, match="'time' may hold weights"):
        read(file("e.csv", "from,to,time\n1,2,1:30\n2,1,2:00\n"))


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [("", "7", "default_weight="), ("5 km", "700", "may or may not be in 'km'"), ("5", "€9", "have no unit")],
)
def test_a_late_weight_that_does_not_fit_the_first_rows(run, file, early, late, message):
    path = file("e.csv", "from,to,length\n" + f"1,2,{early}\n" * 1200 + f"2,1,{late}\n")
    with pytest.raises(mf.InputError, match=message):
        run(read, path)


def test_a_later_file_has_its_own_decimal_mark(file):
    file("in/a.csv", "from;to;weight\n1;2;3\n"), file("in/b.csv", "from;to;weight\n2;1;1,5\n")
    assert read("in")[1] == [(1, 2, 3), (2, 1, 1.5)]
    file("in/b.csv", "from;to;weight\n2;1;1.500\n")
    with pytest.raises(mf.InputError, match="decimal="):
        read("in")


def test_what_is_no_node_and_no_table(file):
    with pytest.raises(mf.InputError, match="'NULL' where its other nodes are integers"):
        mf.components(file("e.csv", "from,to\n1,NULL\n2,1\n"))
    for source in ({"a": {"b": 1}, "b": {"c": 2}}, {"a": ["b", "c"], "b": ["c", "a"]}):
        with pytest.raises(mf.InputError, match="each node's neighbours"):
            mf.components(source)


def test_declared_nodes_and_undirected_edges_stay_as_they_are():
    nx.write_graphml(graph := nx.Graph([("a", "2"), ("a ", "2.0")]), "g.graphml")
    assert read("g.graphml", directed=True) == read(graph, directed=True) == read(graph)
    assert read(graph)[0] == ["2", "2.0", "a", "a "]


def test_one_end_alone_does_not_settle_the_other(file):
    path = file("e.csv", "id,u,v\n7,1,2\n8,2,3\n")
    assert asked_and_answered(path, source_column="u", unweighted=True)[1] == [(1, 2, 1), (2, 3, 1)]


def test_the_advised_command_runs(file):
    file("my trips.csv", "Interaction ID,one end,other\n1,a,b\n2,b,c\n")
    question = mapfold("components", "my trips.csv", "--ranks", 2, status=2).stderr
    assert "Its first row is '1', 'a', 'b'" in question
    assert mapfold(*shlex.split(question.partition("run: ")[2])[1:]).stdout == "node,component\na,a\nb,a\nc,a\n"


def test_a_folders_column_is_no_weight(run):
    pd.DataFrame({"source": [1, 2], "target": [2, 1], "year": [2020, 2021]}).to_parquet("e", partition_cols=["year"])
    assert run(asked_and_answered, "e")[1] == [(1, 2, 1), (2, 1, 1)]


@pytest.mark.parametrize("nodes", ["abc", (0, 1, 2), (7, 3), range(12)], ids=str)
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_a_matrix_as_a_table(run, nodes, form):
    graph = nx.path_graph(nodes, nx.DiGraph)
    graph.add_edge(nodes[0], nodes[0], weight=2)
    frame = nx.to_pandas_adjacency(graph).iloc[:, ::-1]
    frame.to_csv("m.csv"), frame.to_parquet("m.parquet")
    assert run(asked_and_answered, frame if form == "frame" else f"m.{form}") == read(graph, default_weight=1)


@pytest.mark.parametrize(
    ("text", "options", "nodes"),
    [
        ("1,2.0\n2,3.0\n", {}, [1, 2, 3]),
        ("1e+05,1\n100000,2\n", {}, [1, 2, 100_000]),
        ("4.6E+01,1\n46,0.000000000000000000e+00\n1.000e+00,1.20e+01\n", {}, [0, 1, 12, 46]),
        ("a 2.0\n2 1.0\n", {"header": False}, ["1.0", "2", "a"]),
        ("\xe9 x\ne\u0301 y\n", {}, ["x", "y", "\xe9"]),
        ("e\u0301 y\n", {}, ["e\u0301", "y"]),
        ("a b,x\na\xa0b,x\n", {"ignore_case": True}, ["a\xa0b", "x"]),
        ("Ghent x\nGHENT y\n", {}, ["GHENT", "Ghent", "x", "y"]),
        ("Ghent x\nGHENT y\n", {"ignore_case": True}, ["Ghent", "x", "y"]),
    ],
)
def test_two_spellings_of_a_name(run, file, text, options, nodes):
    path = file("e.txt", text)
    found = run(lambda: read(path, directed=True, **options), split_bytes=4)
    assert (found[0], len(found[1])) == (nodes, text.count("\n"))


def test_a_node_is_found_by_either_spelling(file):
    with pytest.warns(mf.InputWarning, match="'GHENT' and 'Ghent'.*ignore_case=True"):
        mf.components(path := file("e.txt", "Ghent \xe9\nGHENT y\n"))
    assert rows(mf.route(path, "ghent", "e\u0301", directed=True, ignore_case=True)) == [("Ghent", 0), ("\xe9", 1)]


def test_more_names_than_a_dictionary_holds(run):
    ends = np.random.default_rng(0).integers(0, 60_000, (2, 90_000))
    edges = {"from": [f"node {n}" for n in ends[0]], "to": [f"node {n}" for n in ends[1]]}
    found = run(lambda: read(edges, directed=True), memory="60M", threads=2, split_bytes=100_000)
    assert found[1] == sorted((*pair, 1) for pair in zip(*edges.values(), strict=True))


CITIES = nx.Graph([("New York", "Boston"), ("Boston", "San Jose"), ("San Jose", "New York")])


@pytest.mark.parametrize(
    ("write", "name", "message"),
    [
        (nx.write_edgelist, "g.txt", "is not two names"),
        (lambda graph, path: nx.write_edgelist(graph, path, data=False), "g.txt", "field|not plain"),
        (nx.write_adjlist, "g.adjlist", "direction|names hold blanks"),
        (nx.write_multiline_adjlist, "g.adjlist", "multiline"),
    ],
)
def test_networkx_files_whose_names_hold_blanks(run, write, name, message):
    write(CITIES, name)
    with pytest.raises(mf.InputError, match=message):
        run(lambda: read(name, undirected=True))


def test_networkx_adjacency_lists(run, file):
    nx.write_adjlist(nx.path_graph(3), "g.adjlist")
    with pytest.raises(mf.InputError, match="directed=True or undirected=True"):
        run(read, "g.adjlist")
    assert run(lambda: read("g.adjlist", undirected=True)) == read(nx.path_graph(3))
    assert run(read, file("h.adjlist", "1 2 3 # note\n# more\n2 1 #note\n"))[0] == [1, 2, 3]
    assert run(read, file("h.adjlist", "a #metoo\n#metoo a\n"))[0] == ["#metoo", "a"]


@pytest.mark.parametrize("third", [{}, {"length": None}])
@pytest.mark.parametrize("options", [{}, {"weight_column": "length"}])
def test_a_missing_length_asks(run, third, options):
    graph = nx.DiGraph([(1, 2, {"length": 4}), (2, 3, {"length": 5}), (3, 1, third)])
    with pytest.raises(mf.InputError, match=r"the edge from 3 to 1: .*default_weight="):
        run(lambda: read(graph, **options))
    assert read(graph, default_weight=9, **options)[1] == [(1, 2, 4), (2, 3, 5), (3, 1, 9)]


def test_konects_words(run, file):
    with pytest.raises(mf.InputError, match="dynamic"):
        run(mf.components, file("out.d", "% asym dynamic\n1 2 1 5\n1 2 -1 6\n"))
    expected = nx.pagerank(nx.MultiDiGraph([(1, 2), (1, 2), (1, 3)]), tol=1e-12)
    for text in ("1 2\n1 2\n1 3\n", "1 2 2\n1 3 1\n"):
        path = file("out.p", "% asym positive\n" + text)
        assert dict(run(lambda own: rows(mf.pagerank(own)), path)) == pytest.approx(expected)
        assert rows(mf.route(path, 1, 2))[-1] == (2, 1)


@pytest.mark.parametrize(
    "source",
    [
        lambda: [("a", "b", 2), ("b", "c", 3), ("c", "a", 4)],
        lambda: iter([["a", "b", {"weight": 2}], ["b", "c", {"weight": 3}], ["c", "a", {"weight": 4}]]),
        lambda: [
            dict(zip(("source", "target", "weight"), edge, strict=True))
            for edge in zip("abc", "bca", (2, 3, 4), strict=True)
        ],
        lambda: pd.Series({("a", "b"): 2, ("b", "c"): 3, ("c", "a"): 4}),
        lambda: igraph.Graph.TupleList([("a", "b", 2), ("b", "c", 3), ("c", "a", 4)], directed=True, weights=True),
    ],
)
def test_other_objects(run, source):
    assert run(lambda: read(source(), directed=True))[1] == [("a", "b", 2), ("b", "c", 3), ("c", "a", 4)]


MIXED = (["a", "b", "c", "d"], [("a", "b", 2), ("b", "c", 1), ("c", "b", 1)], True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "g.graphml",
            '<graphml><key id="k" for="edge" attr.name="length"><default>1</default></key>'
            '<graph edgedefault="undirected"><edge source="a" target="b" directed="true"><data key="k">2</data></edge>'
            '<node id="d"><graph><edge source="b" target="c"/></graph></node></graph></graphml>',
        ),
        (
            "g.xml",
            '<?xml version="1.0"?><gexf><graph><nodes><node id="1" label="a"/><node id="2" label="b"/>'
            '<node id="3" label="c"/><node id="4" label="d"/></nodes><edges>'
            '<edge source="1" target="2" type="directed" weight="2"/>'
            '<edge source="2" target="3"/></edges></graph></gexf>',
        ),
        (
            "g.net",
            '% note\n*Network x\n*Vertices 4\n1 a\n2 "b" 0.1 0.2\n3 c\n4 d\n*Arcs\n1 2 2 c Red\n*Edgeslist\n2 3\n',
        ),
        ("g.net", "*vertices 4\n1 a\n2 b\n3 c\n4 d\n*matrix\n0 2 0 0\n0 0 1 0\n0 1 0.0 0\n0 0 0 0\n"),
    ],
    ids=range(4),
)
def test_directions_defaults_and_lone_nodes(run, file, name, text):
    assert run(read, file(name, text)) == read(file(f"{name}.gz", gzip.compress(text.encode()))) == MIXED


def test_yed_labels_name_the_nodes(file):
    node = '<node id="n0"><data key="d"><y:ShapeNode><y:NodeLabel>Ann</y:NodeLabel></y:ShapeNode></data></node>'
    assert read(file("g.graphml", f'<graphml><graph edgedefault="directed">{node}</graph></graphml>'))[0] == ["Ann"]


def test_sif_with_tabs_several_targets_and_a_lone_node(run, file):
    path = file("g.sif", "a b\tpp\tc\td\ne\n")
    assert run(lambda: read(path, directed=True))[:2] == (["a b", "c", "d", "e"], [("a b", "c", 1), ("a b", "d", 1)])


def test_labels_that_repeat_give_way_to_ids(file):
    path = file("g.gml", 'graph [ node [ id 1 label "x" n "p" ] node [ id 2 label "x" n "q" ] ]')
    with pytest.warns(mf.InputWarning, match="named by their ids"):
        assert read(path)[0] == [1, 2]
    assert read(path, node_names="n")[0] == ["p", "q"]
    with pytest.raises(mf.InputError, match="node_names="):
        read(path, node_names="label")


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
GRAPHML = '<graphml><graph edgedefault="directed"><edge source="{}" target="b"/></graph></graphml>'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.graphml", f'<!DOCTYPE graphml [<!ENTITY e0 "ha">{LAUGHS}]>' + GRAPHML.format("&e12;"), "DOCTYPE"),
        ("g.gexf", '<!DOCTYPE gexf [<!ENTITY e SYSTEM "secret.txt">]><gexf>&e;</gexf>', "DOCTYPE"),
        ("g.graphml", ('<!DOCTYPE graphml SYSTEM "other.dtd">' + GRAPHML.format("&e;")).encode("utf-16"), "DOCTYPE"),
        ("g.graphml", GRAPHML.format("a")[:-20], "truncated"),
        ("g.graphml", GRAPHML.format(""), "has no source"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", "several graphs"),
        ("g.graphml", "<graphml><graph><hyperedge/></graph></graphml>", "hyperedges"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1", "truncated"),
        ("g.gml", "graph [ edge [ source 1 ] ]", "has no target"),
        ("g.gml", "graph [ " + "a [ " * 100_000, "truncated"),
        ("g.net", "*Vertices 2\n1 a\n", "truncated"),
        ("g.net", "*Vertices 2\n*Arcs\n1 3\n", "line 3: expected a vertex from 1 to 2"),
        ("g.net", "*Vertices 2000000000\n*Arcs\n", "memory"),
        ("g.sif", "a pp\n", "line 1"),
        ("g.col", "c x\np edge 3 2\ne 1 2\n", "declares 2 edges but holds 1"),
        ("g.max", "p max 2 1\nn 1 s\na 1 2 5\n", "of the kind 'max'"),
        ("g.txt", "digraph G {\n a -> b\n}\n", "Graphviz DOT"),
        ("g.gdf", "nodedef>name VARCHAR\n", "format of GDF"),
    ],
    ids=range(18),
)
def test_files_that_are_refused(run, file, name, text, message):
    with pytest.raises(mf.InputError, match=message):
        run(read, file(name, text))


@pytest.mark.parametrize(
    ("name", "options", "nodes", "arcs", "directed", "peer"),
    [
        ("got-network.graphml", {}, 107, 2 * 352, False, nx.read_graphml),
        ("LesMiserables.gexf", {}, 77, 254, True, lambda path: nx.read_gexf(path, relabel=True)),
        ("lesmiserables.gml", {}, 77, 2 * 254, False, nx.read_gml),
        ("dolphins.net", {}, 62, 2 * 159, False, nx.read_pajek),
        ("galFiltered.sif", {"directed": True}, 331, 362, True, None),
        ("bio-CE-GT.txt", {}, 925, 2 * 3239, False, None),
        ("CollegeMsg.txt", {"unweighted": True}, 1899, 59835, True, None),
    ],
)
def test_public_files(run, name, options, nodes, arcs, directed, peer):
    path = data(f"graphs/{name}")
    found = run(lambda: read(path, **options))
    assert (len(found[0]), len(found[1]), found[2]) == (nodes, arcs, directed)
    if peer:
        edges = peer(path).to_directed().edges(data=True)
        expected = sorted((a, b, own.get("weight", own.get("value", 1))) for a, b, own in edges)
        assert sorted((str(a), str(b), weight) for a, b, weight in found[1]) == expected


def test_public_files_that_ask():
    assert not mf.read_graph(path := data("graphs/CollegeMsg.txt"), unweighted=True).weighted
    assert {weight for *_, weight in asked_and_answered(path)[1]} == {1}
    assert len({component for _, component in rows(mf.components(data("graphs/galFiltered.sif")))}) == 26
    Path("sif.txt").write_bytes(data("graphs/galFiltered.sif").read_bytes())
    assert len(asked_and_answered("sif.txt")[0]) == 331
