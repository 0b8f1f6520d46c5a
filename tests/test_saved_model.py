"""Editing and saving SavedModels, judged by both of TensorFlow's loaders."""

import functools
import os
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import tf1
from model_kit import (
    MODELS,
    X,
    assert_serves,
    dense,
    export,
    files,
    frozen_mlp,
    negate_output,
    run_eager,
    run_session,
    weights,
)
from tensorflow.python.saved_model.loader_impl import parse_saved_model

each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Gives a model's folder, its feeds and its output."""

    @functools.cache
    def make(name):
        path = tmp_path_factory.mktemp("models") / name
        feeds = MODELS[name](path)
        return path, feeds, run_session(path, feeds)["y"]

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@each_model
def test_unedited_model_keeps_every_file_but_the_fingerprint(model, name, out):
    path = model(name)[0]
    graph = tfedit.load(path)
    assert graph.check() == []
    graph.save(out)
    assert files(out) == {file: data for file, data in files(path).items() if file != "fingerprint.pb"}


@each_model
def test_renaming_every_node(model, name, out):
    path, feeds, y = model(name)
    graph = tfedit.load(path)
    graph.rename({old: f"n{number}" for number, old in enumerate(graph.names())})
    graph.save(out, format="saved_model")
    graph._audit()
    assert_serves(out, feeds, {"y": y})
    assert len(tfedit.load(out).functions) == len(graph.functions)


@each_model
def test_op_inserted_before_an_output(model, name, out):
    path, feeds, y = model(name)
    graph = tfedit.load(path)
    negate_output(graph)
    before = graph.to_bytes()
    graph.save(out)
    assert graph.to_bytes() == before
    assert_serves(out, feeds, {"y": -y})
    graph.save(out.with_name("again"))
    assert files(out) == files(out.with_name("again"))


@pytest.mark.parametrize("name", ["dense", "tables", "loop"])
@pytest.mark.parametrize("options", [{}, {"engine": "grappler", "lower_control_flow": True}], ids=str)
def test_inlining(model, name, options, out):
    path, feeds, y = model(name)
    graph = tfedit.load(path)
    values = dict(graph.variables)
    graph.inline(**options)
    assert graph.variables.keys() == values.keys()
    negate_output(graph)
    graph.save(out)
    assert_serves(out, feeds, {"y": -y})


@each_model
def test_pickle_loses_nothing(model, name, out, tmp_path):
    path, feeds, y = model(name)
    graph = tfedit.load(shutil.copytree(path, tmp_path / "source"), lazy=True)
    graph.rename_scope("", "moved")
    negate_output(graph)
    data = pickle.dumps(graph)
    shutil.rmtree(tmp_path / "source")
    pickle.loads(pickle.dumps(pickle.loads(data))).save(out)
    assert_serves(out, feeds, {"y": -y})


@each_model
def test_extract_is_still_a_model(model, name, out):
    path, feeds, y = model(name)
    graph = tfedit.load(path)
    part = graph.extract(graph.signatures["serving_default"].outputs["y"])
    assert len(part) < len(graph) and not part.find(op="RestoreV2")
    part.rename_scope("", "part")
    pickle.loads(pickle.dumps(part)).save(out, format="saved_model")
    assert_serves(out, feeds, {"y": y})


def test_extract_drops_a_signature_that_is_cut(model):
    graph = tfedit.load(model("v1_partitioned")[0])
    part = graph.extract(graph.signatures["serving_default"].outputs["y"], inputs=graph.find(op="MatMul"))
    assert (list(part.signatures), list(part.variables)) == ([], ["bias"])


def test_the_rest_of_the_object_graph_stays(model, out):
    graph = tfedit.load(model("dense")[0])
    negate_output(graph)
    for number, function in enumerate(list(graph.functions)):
        graph.functions[function].name = f"f{number}"
    graph.functions.remove_unused()
    graph.save(out)
    loaded = tf.saved_model.load(str(out))
    np.testing.assert_array_equal(loaded.twice(), 2 * weights(2, 2))
    loaded.kernel.assign(tf.zeros([3, 2]))
    y = loaded.signatures["serving_default"](x=X)["y"]
    np.testing.assert_allclose(y[0], -weights(2, 2) * weights(3, 2))


def test_saved_twice_over(model, out):
    path, feeds, y = model("tables")
    shutil.copytree(path, out)
    for sign in (-1, 1):
        graph = tfedit.load(out, lazy=True)
        graph.rename_scope("", "again")
        negate_output(graph)
        graph.save(out)
        assert_serves(out, feeds, {"y": sign * y})
    assert list(out.parent.iterdir()) == [out]


def test_signatures_added_renamed_and_removed(model, out):
    path, _, y = model("dense")
    graph = tfedit.load(path)
    signature = graph.signatures.pop("serving_default")
    shift = graph.add("Placeholder", [], name="shift", attrs={"dtype": "float32", "shape": ()})
    signature.inputs = {"b:x": signature.inputs["x"], "b0": shift}
    signature.outputs["Sum"] = graph.add("AddV2", [signature.outputs["y"], shift])
    graph.signatures["other"] = signature
    graph.save(out)
    assert list(tf.saved_model.load(str(out)).signatures) == ["other"]
    assert_serves(out, {"b:x": X, "b0": np.float32(2)}, {"y": y, "Sum": y + 2}, key="other")


def test_new_variable_and_large_constant_join_the_object_graph(model, out):
    path, feeds, y = model("dense")
    graph = tfedit.load(path)
    handle = graph.add("VarHandleOp", [], attrs={"dtype": "float32", "shape": (2,), "shared_name": "new"})
    total = graph.add("Sum", [graph.const(np.ones((5000, 2), np.float32)), 0])
    shift = graph.add("AddV2", [graph.add("ReadVariableOp", [handle], attrs={"dtype": "float32"}), total])
    outputs = graph.signatures["serving_default"].outputs
    outputs["y"] = graph.add("AddV2", [outputs["y"], shift])
    with pytest.raises(tfedit.EditError, match="without a value: 'VarHandleOp'"):
        graph.save(out)
    graph.variables[handle] = [1, 2]
    for limit, most in ((None, 70_000), (40_000, 30_000)):
        graph.save(out, size_limit=limit)
        assert (out / "saved_model.pb").stat().st_size < most
        assert_serves(out, feeds, {"y": y + np.array([5001, 5002])})


def test_edit_that_the_object_graph_cannot_follow(tmp_path, out):
    root = tf.Module()
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [10.0, 20.0]), 0.0)
    feeds = export(tmp_path / "in", root, lambda k: {"y": root.table.lookup(k)}, k=np.array([2], np.int32))
    graph = tfedit.load(tmp_path / "in")
    (call,) = graph[graph.init_ops[0]].control_inputs
    graph.replace_uses(call.inputs[2], graph.const(np.float32([7, 8])))
    for edited in (graph, pickle.loads(pickle.dumps(graph))):
        with pytest.raises(tfedit.EditError, match=f"'{call.name}'.*was edited.*object_graph=\"drop\""):
            edited.save(out)
    assert not out.exists()
    graph.save(out, object_graph="drop")
    assert graph.has_object_graph
    assert_serves(out, feeds, {"y": [8.0]})


def negate_values(graph, fill):
    graph.set_input(fill, 2, graph.add("Neg", [fill.inputs[2]]))


def swap_tables(graph, fill):
    (other,) = (node for node in graph.find(op="LookupTableImportV2") if node != fill)
    table = fill.inputs[0]
    graph.set_input(fill, 0, other.inputs[0])
    graph.set_input(other, 0, table)


def skip_filling(graph, fill):
    for node in graph.find():
        if fill in node.control_inputs:
            graph.remove_control_input(node, fill)


@pytest.fixture(scope="module")
def two_tables(tmp_path_factory):
    def table(*values):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], values), 0.0)

    root, path = tf.Module(), tmp_path_factory.mktemp("two_tables")
    root.a, root.b = table(10.0, 20.0), table(1.0, 2.0)
    return path, export(path, root, lambda k: {"y": root.a.lookup(k) - root.b.lookup(k)}, k=np.int32([2]))


@pytest.mark.parametrize("edit", [negate_values, swap_tables, skip_filling])
def test_edit_to_inlined_initialisation_is_refused(two_tables, edit, out):
    graph = tfedit.load(two_tables[0])
    graph.inline()
    edit(graph, graph.find(op="LookupTableImportV2")[0])
    for edited in (graph, pickle.loads(pickle.dumps(graph))):
        with pytest.raises(
            tfedit.EditError, match=r'(was edited|no longer initialised).*object_graph="drop"'
        ):
            edited.save(out)


def test_edit_inside_an_initialising_function_is_refused(two_tables, out):
    graph = tfedit.load(two_tables[0])
    for function in graph.functions.values():
        for fill in function.find(op="LookupTableImportV2"):
            negate_values(function, fill)
    with pytest.raises(tfedit.EditError, match="was edited"):
        graph.save(out)
    graph.save(out, object_graph="drop")
    assert_serves(out, two_tables[1], {"y": [-18.0]})


@pytest.mark.parametrize("inlines", [False, True])
def test_new_value_of_a_tables_constant_takes_effect(two_tables, inlines, out):
    graph = tfedit.load(two_tables[0])
    if inlines:
        graph.inline()
    (values,) = (node for node in graph.find(op="Const") if node.value.tolist() == [10, 20])
    values.value = np.float32([7, 8])
    graph.save(out)
    assert_serves(out, two_tables[1], {"y": [6.0]})


@pytest.mark.parametrize("name", ["dense", "tables"])
def test_dropped_object_graph_can_be_saved_again_by_tensorflow(model, name, out):
    path, feeds, y = model(name)
    tfedit.load(path).save(out, object_graph="drop")
    assert_serves(out, feeds, {"y": y})
    assert len(tf.saved_model.load(str(out)).variables) == {"dense": 2, "tables": 1}[name]


def test_sparse_and_ragged_outputs(tmp_path, out):
    def serve(x):
        return {"s": tf.sparse.from_dense(x), "r": tf.RaggedTensor.from_row_lengths(x[0], [1, 2]), "y": x + 1}

    feeds = export(tmp_path / "in", tf.Module(), serve, x=X)
    graph = tfedit.load(tmp_path / "in")
    graph.rename_scope("", "moved")
    outputs = graph.signatures["serving_default"].outputs
    assert isinstance(outputs["s"], tfedit.Sparse) and isinstance(outputs["r"], tfedit.Composite)
    for values in (outputs["s"].values, outputs["r"].components[0]):
        graph.replace_uses(values, graph.add("Neg", [values]))
    graph.save(out)
    got = run_session(out, feeds)
    assert (got["s"].values.tolist(), got["r"].to_list()) == ((-X).ravel().tolist(), [[-1], [2, -3]])
    got = tf.saved_model.load(str(out)).signatures["serving_default"](x=X)
    np.testing.assert_array_equal(tf.sparse.to_dense(got["s"]), -X)
    assert got["r"].to_list() == [[-1], [2, -3]]


@pytest.mark.parametrize("name", ["dense", "v1_partitioned"])
def test_replaced_values(model, name, out):
    path, feeds, _ = model(name)
    graph = tfedit.load(path)
    untouched = graph.copy()
    for variable in graph.variables:
        graph.variables[variable] = np.zeros_like(graph.variables[variable])
    assert all(value.any() for value in untouched.variables.values())
    graph.save(out)
    assert not run_session(out, feeds)["y"].any() and not run_eager(out, feeds)["y"].any()


def test_values_without_a_saver_come_from_the_object_graph(tmp_path):
    dense(tmp_path, tf.saved_model.SaveOptions(experimental_skip_saver=True))
    values = sorted(tfedit.load(tmp_path).variables.values(), key=np.ndim)
    np.testing.assert_equal(values, [weights(2, 2), weights(1, 3, 2)])


def test_plain_graph_becomes_a_model(out):
    graph, expected = frozen_mlp()
    graph.save(out / "1", format="saved_model")
    assert list(files(out)) == ["1/saved_model.pb"]
    assert_serves(out / "1", {"x": X}, expected)
    del graph.signatures["serving_default"]
    with pytest.raises(tfedit.EditError, match="needs a signature"):
        graph.save(out / "2", format="saved_model")


def test_constants_past_the_limit_move_to_the_checkpoint(out):
    graph, expected = frozen_mlp()
    graph.save(out, format="saved_model", size_limit=15_000)
    assert graph["first"].op == "Const"
    assert list(tfedit.load(out).variables) == ["first/variable"]
    assert_serves(out, {"x": X}, expected)
    loaded = tf.saved_model.load(str(out))
    tf.saved_model.save(loaded, str(out.with_name("again")), dict(loaded.signatures))
    np.testing.assert_allclose(run_eager(out.with_name("again"), {"x": X})["y"], expected["y"], rtol=1e-5)


def test_oversized_graph_def_names_the_way_out(tmp_path):
    graph = tfedit.Graph()
    graph.const(np.ones(2**22, np.float32), name="block")
    for number in range(7):
        graph.merge(graph.copy(), prefix=f"copy{number}")
    with pytest.raises(tfedit.LimitError, match=r"'block:0' \(16 MiB\).*saved_model"):
        graph.save(tmp_path / "big.pb")


def test_variables_are_not_left_behind_by_accident(model, tmp_path):
    graph = tfedit.load(model("dense")[0])
    with pytest.raises(tfedit.EditError, match=r"freeze.*graph_only"):
        graph.save(tmp_path / "graph.pb")
    with pytest.raises(tfedit.EditError, match="name its folder"):
        graph.save(tmp_path / "saved_model.pb")
    graph.save(tmp_path / "graph.pb", graph_only=True)
    assert files(tmp_path) == {"graph.pb": graph.to_bytes()}


@pytest.fixture
def two_meta_graphs(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, name="x")
        y = x * tf1.get_variable("factor", initializer=3.0, use_resource=True)
        session.run(tf1.global_variables_initializer())
        signatures = {"serving_default": tf1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = tf1.saved_model.Builder(str(tmp_path / "two"))
        builder.add_meta_graph_and_variables(session, ["train"], signatures)
        builder.add_meta_graph(["serve", "gpu"], signatures)
        builder.save(as_text=True)
    return tmp_path / "two"


def test_tags_choose_a_meta_graph_and_the_others_survive(two_meta_graphs, out):
    with pytest.raises(tfedit.EditError, match="'train', 'serve,gpu'"):
        tfedit.load(two_meta_graphs)
    with pytest.raises(tfedit.NotFoundError, match="'train', 'serve,gpu'"):
        tfedit.load(two_meta_graphs, tags="serve")
    graph = tfedit.load(two_meta_graphs / "saved_model.pbtxt", tags={"gpu", "serve"})
    negate_output(graph)
    pickle.loads(pickle.dumps(graph)).save(out)
    assert_serves(out, {"x": X}, {"y": -3 * X}, tags=["serve", "gpu"])
    assert (
        parse_saved_model(str(out)).meta_graphs[0] == parse_saved_model(str(two_meta_graphs)).meta_graphs[0]
    )
    graph.tags = "train"
    with pytest.raises(tfedit.EditError, match="another MetaGraph"):
        graph.save(out)


def test_highest_version_is_loaded(model, tmp_path):
    for version, name in (("9", "dense"), ("10", "tables")):
        shutil.copytree(model(name)[0], tmp_path / version)
    (tmp_path / "11").mkdir()
    assert list(tfedit.load(tmp_path).signatures["serving_default"].inputs) == ["words"]


def test_linked_files_and_extra_files(model, tmp_path, out):
    path, feeds, y = model("tables")
    cache = shutil.copytree(path, tmp_path / "cache", copy_function=os.symlink)
    extras = {"assets.extra/warmup": b"requests", "README": b"text", "variables/notes": b"more"}
    for name, data in extras.items():
        (cache / name).parent.mkdir(exist_ok=True)
        (cache / name).write_bytes(data)
    tfedit.load(cache / "saved_model.pb").save(out)
    assert extras.items() <= files(out).items()
    assert not any(file.is_symlink() for file in out.rglob("*"))
    assert_serves(out, feeds, {"y": y})


def test_only_models_are_replaced(model, out):
    graph = tfedit.load(model("dense")[0])
    out.mkdir()
    for name, data in (("thesis.tex", b"years"), ("saved_model.pb", frozen_mlp()[0].to_bytes())):
        (out / name).write_bytes(data)
        for target in (out, out / name):
            with pytest.raises(tfedit.EditError, match="not a SavedModel"):
                graph.save(target, format="saved_model")
        assert (out / name).read_bytes() == data


def test_failed_save_leaves_the_old_model(model, tmp_path, out):
    shutil.copytree(model("dense")[0], out)
    graph = tfedit.load(shutil.copytree(model("tables")[0], tmp_path / "source"))
    shutil.rmtree(tmp_path / "source/assets")
    with pytest.raises(tfedit.FileError, match="assets"):
        graph.save(out)
    assert files(out) == files(model("dense")[0])
    assert sorted(tmp_path.iterdir()) == [out, tmp_path / "source"]


@pytest.mark.parametrize("name", ["../../secret", "/etc/hostname", "a/../../../b", "..\\..\\secret"])
def test_asset_outside_the_folder(model, name, out):
    shutil.copytree(model("tables")[0], out)
    message = parse_saved_model(str(out))
    message.meta_graphs[0].asset_file_def[0].filename = name
    (out / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(tfedit.FormatError, match="outside"):
        tfedit.load(out)


def test_folders_that_are_not_models(tmp_path):
    with pytest.raises(tfedit.FormatError, match="no SavedModel and no checkpoint"):
        tfedit.load(tmp_path)
    (tmp_path / "saved_model.cpb").write_bytes(b"chunks")
    with pytest.raises(tfedit.FormatError, match=r"saved_model.cpb.*chunked"):
        tfedit.load(tmp_path)


def test_tables_and_assets(model):
    path = model("tables")[0]
    graph = tfedit.load(path)
    (asset,) = graph.assets
    assert asset.path.read_text() == "oak\nelm\n"
    (saved,) = (table for table in graph.tables if table.is_saved)
    assert dict(zip(*graph.read_table(saved.name), strict=True)) == {b"oak": 30, b"fir": 50}
