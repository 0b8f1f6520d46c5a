"""Refusing ops that reach outside the run."""

from tfedit._core import Node
from tfedit.errors import EditError
from tfedit.graph import Graph

OPS_BY_EFFECT = {
    "calls Python": "EagerPyFunc PyFunc PyFuncStateless",
    "writes files": """
        CacheDataset CacheDatasetV2 CreateSummaryDbWriter CreateSummaryFileWriter DatasetToTFRecord
        DebugFileIdentity DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount DebugNumericSummary
        DistributedSave ExperimentalDatasetToTFRecord ExperimentalSqlDataset FileSystemSetConfiguration
        MergeV2Checkpoints PrintV2 Save SaveDataset SaveDatasetV2 SaveSlices SaveV2 SnapshotDataset
        SnapshotDatasetV2 SqlDataset WriteFile
    """,
    "runs a graph that cannot be inspected": """
        DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4 DatasetFromGraph
        RegisterDataset RegisterDatasetV2
    """,
    "uses the network": "RpcCall RpcClient RpcServer",
    "ends the process": "Abort",
}
EFFECTS = {op: effect for effect, ops in OPS_BY_EFFECT.items() for op in ops.split()}


def refuse_unsafe(graph: Graph, roots: list[str], label: str) -> None:
    """Looks at all that running `roots` needs, and at the whole of every function that this names."""
    if not roots or not graph.find(EFFECTS, functions=True):
        return
    for node in graph.extract(roots).find(EFFECTS, functions=True):
        if not _is_harmless(node):
            place = f" in function '{node.function.name}'" if node.function else ""
            raise EditError(
                f"'{node.name}' ({node.op}){place} of the {label} model {EFFECTS[node.op]}, so nothing"
                " was run; if you trust the model, pass allow_unsafe=True or --allow-unsafe"
            )


def _is_harmless(node: Node) -> bool:
    if node.op == "PrintV2":
        return node.attrs.get("output_stream", "stderr") in (
            "stderr",
            "stdout",
            "log(info)",
            "log(warning)",
            "log(error)",
        )
    if node.op.startswith("CacheDataset") and len(node.inputs) > 1:
        # Without a file name, the cache is in memory. A top-level constant could still be fed one.
        filename = node.inputs[1].node
        is_constant = filename.op == "Const" and filename.function is not None
        return is_constant and filename.value.tolist() == b""
    return False
