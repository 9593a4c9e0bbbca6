import gzip

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from support import data
from support import graph_read as read

import mapfold as mf

CLEAN = (["a", "b", "c"], [("a", "b", 1.5), ("b", "a", 2.0), ("b", "c", 1234.5)], True)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight\na,b,1.5\nb,a,2\nb,c,1234.5\n",
        "a b 1.5\nb  a\t2\n b c 1234.5",
        "a\tb\t1.5\r\nb\ta\t2\r\nb\tc\t1234.5\r\n",
        "a|b|1.5\rb|a|2\rb|c|1234.5\r",
        "\ufeffWeight , TO , From\n1.5 , b , a\n\n2 , a , b\n,,\n1234.5 , c , b\n\n",
        "from;to;km\na;b;1,5\nb;a;2\nb;c;1.234,5\n",
        "a;b;1,5\nb;a;2,0\nb;c;1234,5\n",
        "a b 1,5\nb a 2,0\nb c 1234,5\n",
        'start,end,cost\n"a","b","1.5"\n"b", "a", 2\nb,c,"1,234.5"\n',
        "Roads of 2024\n\nsource,target,weight\na,b,1.5\nb,a,2\nb,c,1234.5\n",
        "Roads,,\nExported,today,\n,,\nstart,end,km\na,b,1.5\nb,a,2\nb,c,1234.5\n",
        "All our roads\nfrom to weight\na b 1.5\nb a 2\nb c 1234.5\n",
        "Exported,by,Bob\nsource,target,weight\na,b,1.5\nb,a,2\nb,c,1234.5\n",
        "toCity,from_city,km\nb,a,1.5\na,b,2\nc,b,1234.5\n",
        ",source,target,km\n0,a,b,1.5\n1,b,a,2\n2,b,c,1234.5\n",
        "sep=;\nsource;target;weight\na;b;1.5\nb;a;2\nb;c;1234.5\n",
        "# a comment, with commas, too\n% another\na b 1.5\nb a 2\nb c 1234.5\n",
        "# weight,target,source\n1.5,b,a\n2,a,b\n1234.5,c,b\n",
        "source,target,weight\na,b,1.5,\nb,a,2,\nb,c,1234.5,\n",
        ",source,target,weight\n0,a,b,1.5\n1,b,a,2\n2,b,c,1234.5\n",
        '"from" "to" "weight"\n"a" "b" 1.5\n"b" "a" 2\n"b" "c" 1.2345e3\n',
        "source,target,weight\na,b,1.5\nb,a,2\nb,c,1234.5\nc,a,inf\n",
        "a,b,1.5 km\nb,a,2 km\nb,c,1234.5 KM\n",
        'from,to,cost\na,b,$1.50\nb,a,$2\nb,c,"$1,234.50"\n',
        "a b {'weight': 1.5}\nb a {'weight': np.int64(2), 'tag': 'x y'}\nb c {'weight': 1234.5}\n",
        '\ufeffa,b,1.5\n\ufeff"b",a,2\n\ufeffb,c,1234.5\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(run, file, text):
    assert run(read, file("edges.txt", text), split_bytes=16) == CLEAN


@pytest.mark.parametrize(
    ("text", "options", "nodes"),
    [
        ("10 9\n9 -1\n", {}, [-1, 9, 10]),
        ("007 7\n7 10\n", {}, ["007", "10", "7"]),
        ("NA null\nnan NA\n", {}, ["NA", "nan", "null"]),
        ("9007199254740993 18446744073709551615\n", {}, [9007199254740993, 18446744073709551615]),
        ("100000000000000000000 -5\n9 -5\n", {}, ["-5", "9", "100000000000000000000"]),
        ("é z\nZ é\n", {}, ["Z", "z", "é"]),
        ("from,to\n#metoo,#timesup\n", {}, ["#metoo", "#timesup"]),
        ("#metoo,#timesup\n#timesup,x\nx,#metoo\n", {}, ["#metoo", "#timesup", "x"]),
        ("New York,Boston\nBoston,San Jose\n", {}, ["Boston", "New York", "San Jose"]),
        ("New York\tBoston, MA\nBoston, MA\tSan Jose\n", {}, ["Boston, MA", "New York", "San Jose"]),
        ("x,y\na,b\n", {"header": False}, ["a", "b", "x", "y"]),
        ("x,y\na,b\n", {"source_column": " X", "target_column": "y"}, ["a", "b"]),
        ("u,v\n1,2\n", {}, [1, 2]),
        ("1 2\n" * 3000 + "1 x\n", {}, ["1", "2", "x"]),
        ("% sym unweighted\n% 1 3 3\n1 2\n", {}, [1, 2, 3]),
        ("a b\n", {"nodes": ["c", "a"]}, ["a", "b", "c"]),
    ],
)
def test_names_are_kept_as_written_and_ordered(run, file, text, options, nodes):
    path = file("edges.txt", text)
    assert run(lambda: read(path, directed=True, **options)[0], split_bytes=2000) == nodes


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.txt", "", "e.txt is empty"),
        ("e.txt", "# only a comment\n", "e.txt is empty"),
        ("e.csv", "source,target\n", "e.csv is empty"),
        ("e.txt", "a b\nb c\n", "directed=True or undirected=True"),
        ("e.txt", "a a\na b\n", "directed=True or undirected=True"),
        ("e.csv", "x,y\na,b\nb,a\n", "line 1 .* header=True or no_header=True"),
        ("e.csv", "1,2,oops\n2,1,3\n1,3,4\n", "line 1: .*'oops', which is not a number"),
        ("e.txt", "1 2 3 4\n2 1 3 4\n", "weight_column=, or give unweighted=True"),
        ("e.csv", "a,b;c\nb,a;c\n", "delimiter="),
        ("e.csv", 'a,b,"1,234"\nb,a,"2,500"\n', "line 1: .*decimal="),
        ("e.csv", "a;b;1.234\nb;a;2.500\n", "line 1: .*decimal="),
        ("e.txt", "a b 1\nb a 2\n\nb c nan\n", "line 4: the weight .* is missing or NaN"),
        ("e.csv", "a,b,1\nb,a,2\nb,c,\n", "line 3: the weight .* is missing or NaN"),
        ("e.txt", "a b 1\nb a -inf\n", "line 2: the weight .* is -inf"),
        ("e.txt", "a b 1\nb a 2\nb c", "line 3: expected 3 field"),
        ("e.csv", "a,b\nb,a\nb,c,d\nc,a\n", "line 3: expected 2 field"),
        ("e.csv", 'from,to\na,b\nb,"a\n', "line 3: a quote opens"),
        ("e.csv", "from,to\na,b\n,a\n", "line 3: column 'from' is empty"),
        ("e.txt", "follower followee\n" + "a b\n" * 30, "header=True or no_header=True"),
        ("e.txt", "a\nb\n", "one column|header=True"),
        ("e.txt", "# Nodes: 3 Edges: 4\n1 2\n2 1\n", "declares 4 edges but holds 2: it is truncated"),
        ("e.txt", "% bip unweighted\n1 1\n", "bipartite"),
        ("e.csv", "a,b,5 km\nb,a,7 mi\n", "mixes 'km' and 'mi'"),
        ("e.csv", "id,u,v\n17,1,2\n23,2,1\n", "source_column='u', target_column='v'"),
        ("e.csv", "0,1,4\n1,0,2\n4,2,0\n", "looks like a matrix"),
        ("e.csv", ",A,B\nA,0,1\nB,1,0\n", "looks like a matrix"),
        ("e.csv", "from,to\na,b\nfrom,to\nb,a\n", "line 3 repeats the header"),
        ("e.txt", "a b\n".encode("utf-16"), "encoding="),
        ("e.txt.gz", gzip.compress(b"1 2\n2 1\n" * 1000)[:-12], "truncated or damaged"),
        ("e.gr", "", "empty or truncated"),
        ("e.gr", "p sp 2 2\na 1 2 5\n", "declares 2 arcs but holds 1: it is truncated"),
        ("e.gr", "p sp 2 1\nc\na 1 3 5\n", "line 3: the node is '3', but must be a whole number from 1 to 2"),
        ("e.gr", "p sp 99999999999 0\n", "past the limit"),
        ("e.graph", "3 2\n2\n1 3\n", "declares 4 neighbours"),
        ("e.graph", "2 1 1\n2 5\n1\n", "line 3: a neighbour lacks its weight"),
        ("e.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 3\n", "truncated"),
        (
            "e.mtx",
            "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 nan\n",
            "line 3: the value is missing or NaN",
        ),
        ("e.mtx", "%%MatrixMarket matrix coordinate complex general\n2 2 0\n", "line 1: expected a banner"),
        ("e.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n", "square"),
        ("e.npy", b"\x93NUMPY\x01", "truncated"),
        ("e.npy", "", "empty"),
        ("e.npz", "PK\x03\x04", "truncated"),
        ("e.parquet", "PAR1", "truncated"),
        ("e.xlsx", "PK", "not an .xlsx workbook"),
    ],
)
def test_a_doubtful_or_broken_file_is_refused_with_its_cause(run, file, name, text, message):
    with pytest.raises(mf.InputError, match=message):
        run(read, file(name, text), split_bytes=8 if len(text) < 40 and "gz" not in name else None)


def test_a_pair_both_ways_is_found_across_splits(run, file):
    path = file("edges.txt", "".join(f"{n} {n + 1}\n" for n in range(200)) + "101 100\n")
    assert run(read, path, split_bytes=50)[2] is True


def test_gephis_type_column_may_mix_directions(run, file):
    path = file("edges.csv", "Source,Target,Type\na,b,Undirected\nb,c,directed\n")
    assert run(read, path)[1:] == ([("a", "b", 1), ("b", "a", 1), ("b", "c", 1)], True)


def test_a_file_of_nodes(file):
    edges = file("edges.csv", "from,to\nBoston,Reno\n")
    for text in ("New York\nSan Jose\n", "Node\nNew York\n\nSan Jose", "Label,Id\nx,New York\ny,San Jose\n"):
        assert read(edges, directed=True, nodes=file("nodes.txt", text))[0] == [
            "Boston",
            "New York",
            "Reno",
            "San Jose",
        ]


def test_metis_keeps_lone_nodes_and_skips_node_weights(run, file):
    path = file("g.graph", "% c\n3 1 11\n7 3 2.5\n8\n% c\n9 1 2.5\n")
    assert run(read, path, split_bytes=3) == ([1, 2, 3], [(1, 3, 2.5), (3, 1, 2.5)], False)
    assert run(read, file("h.graph", "3 1\n3\n\n1\n"), split_bytes=2)[1] == [(1, 3, 1), (3, 1, 1)]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_matrix_market_as_scipy_writes_it(run, symmetry, form):
    lower = np.tril(np.arange(1.0, 17).reshape(4, 4), -1)
    matrix = lower + {"general": 0, "symmetric": 1, "skew-symmetric": -1}[symmetry] * lower.T
    scipy.io.mmwrite("m.mtx", form(matrix), symmetry=symmetry)
    np.testing.assert_array_equal(run(lambda: mf.matmul("m.mtx", np.eye(4)).to_numpy(), split_bytes=9), matrix)


def test_objects_in_memory_and_binary_files(run):
    columns = {"source": ["a", "b", "b"], "target": ["b", "a", "c"], "weight": [1.5, 2, 1234.5]}
    pq.write_table(pa.table(columns), "edges.parquet", row_group_size=1)
    network = nx.DiGraph()
    network.add_weighted_edges_from(CLEAN[1])
    categories = pd.DataFrame(columns).astype({"source": "category"})
    for source in (
        columns,
        pa.table(columns),
        categories,
        pd.DataFrame(columns).set_index("source"),
        pl.DataFrame(columns),
        network,
        "edges.parquet",
    ):
        assert run(read, source) == CLEAN

    sparse = scipy.sparse.coo_array(([1.5, 0, 3], ([0, 1, 1], [1, 0, 2])), (3, 3))
    dense = np.array([[0, 1.5, np.inf], [0, 0, 3], [np.inf, np.inf, 0]])
    scipy.sparse.save_npz("sparse.npz", sparse)
    np.save("dense.npy", dense)
    for source in (sparse, sparse.tocsr(), sparse.tocsc(), dense, "sparse.npz", "dense.npy"):
        assert run(read, source, split_bytes=16)[1] == [(0, 1, 1.5), (1, 0, 0), (1, 2, 3)]


def test_each_rank_may_bring_its_own_part(run):
    def main():
        world = mf.world()
        edges = np.array_split(np.array([[1, 2], [2, 1]]), world.size)[world.rank]
        matrix = np.array_split(np.array([[0, 5.0], [6, 0]]), world.size)[world.rank]
        parts = ({"from": edges[:, 0], "to": edges[:, 1]}, matrix, scipy.sparse.csr_array(matrix))
        return [read(mf.local(part))[1] for part in parts]

    assert run(main) == [[(1, 2, 1), (2, 1, 1)], [(0, 1, 5), (1, 0, 6)], [(0, 1, 5), (1, 0, 6)]]


def test_zeros_in_a_dense_array_need_a_meaning():
    array = np.array([[0, 2], [0, 0]])
    with pytest.raises(mf.InputError, match="no_edge="):
        read(array)
    assert read(array, no_edge=0)[1] == [(0, 1, 2)]
    assert read(array, no_edge="inf")[1] == [(0, 1, 2), (1, 0, 0)]


def test_an_option_that_would_be_ignored_is_refused(file):
    with pytest.raises(mf.InputError, match="weight_column= does not apply"):
        read(file("g.gr", "p sp 1 0\n"), weight_column=3)


CAL = {"undirected": True, "source_column": 2, "target_column": 3, "weight_column": 4}


@pytest.mark.parametrize(
    ("name", "options", "nodes", "arcs", "directed"),
    [
        ("facebook_combined.txt", {"undirected": True}, 4039, 2 * 88234, False),
        ("wiki-Vote.txt", {}, 7115, 103689, True),
        ("ca-GrQc.txt", {}, 5242, 28980, True),
        ("email-Enron.txt.gz", {}, 36692, 367662, True),
        ("soc-sign-bitcoinotc.csv.gz", {"weight_column": 3}, 5881, 35592, True),
        ("cal.cedge", CAL, 21048, 2 * 21693, False),
        ("rome99.gr", {}, 3353, 8870, True),
        ("Lederberg.mtx", {}, 8843, 41601, True),
        ("zenios.mtx", {}, 2873, 2 * 15032 - 2873, False),
        ("chesapeake.mtx", {}, 39, 2 * 170, False),
        ("west0067.mtx", {}, 67, 294, True),
        ("out.opsahl-powergrid", {}, 4941, 2 * 6594, False),
        ("foodweb-baydry.konect", {}, 128, 2137, True),
        ("asoiaf-all-edges.csv", {}, 796, 2 * 2823, False),
        ("PGPgiantcompo.graph", {}, 10680, 2 * 24316, False),
        ("lesmis.graph", {}, 77, 2 * 254, False),
        ("graphalytics/example/example-directed-input", {"format": "adjacency"}, 10, 17, True),
    ],
)
def test_public_graphs_have_their_published_sizes(run, name, options, nodes, arcs, directed):
    path = data(f"graphs/{name}")

    def main():
        graph = mf.read_graph(path, **options)
        return len(graph), sum(graph._as_graph().arcs.survey(len)), graph.directed

    assert run(main) == (nodes, arcs, directed)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("facebook_combined.txt", {}, "directed=True or undirected=True"),
        ("soc-sign-bitcoinotc.csv.gz", {}, "weight_column="),
        ("cal.cedge", {"undirected": True, "weight_column": 4}, "give source_column='2', target_column='3'"),
    ],
)
def test_public_graphs_that_leave_something_open(name, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.read_graph(data(f"graphs/{name}"), **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2, 5], [2, 3, 6], [3, 4, 7]], "could be edges or a matrix"),
        (nx.to_pandas_adjacency(nx.path_graph(3)), "looks like a matrix"),
        (nx.DiGraph([(1, 2, {"year": 5})]), "'year' may hold weights"),
        ({"from": [1], "to": [2], "time": pd.to_timedelta([5], "s"), "more": [1]}, "may hold weights"),
    ],
)
def test_an_object_with_two_readings_is_refused(source, message):
    with pytest.raises(mf.InputError, match=message):
        read(source, directed=True)


def test_a_frames_integer_labels_are_names_and_a_blocks_padding_is_no_edge():
    frame = pd.DataFrame([[7, 8, 9, 0.5]])
    assert read(frame, directed=True, source_column=1, target_column=2, weight_column=3)[1] == [(8, 9, 0.5)]
    assert read(scipy.sparse.bsr_array(np.eye(2, k=1), blocksize=(2, 2)))[1] == [(0, 1, 1)]
