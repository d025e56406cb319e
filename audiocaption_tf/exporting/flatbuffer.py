"""Parses a TFLite flatbuffer into objects, and serializes them compactly."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ALIGNMENT = 16  # of constants, as the schema requires


class _AligningBuilder(flatbuffers.Builder):
    """The generated Python code ignores the schema's `force_align`."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:
            self.Prep(ALIGNMENT, x.size)
        return int(super().CreateNumpyVector(x))


def parse_model(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content)


def serialize_model(model: schema.ModelT) -> bytes:
    """Serialize the model without unused tensors, repeated constants or the converter's long names."""
    constants = {b"": 0}
    for subgraph_index, graph in enumerate(model.subgraphs):
        signatures = [signature for signature in model.signatureDefs if signature.subgraphIndex == subgraph_index]
        _prune_tensors(graph, [entry for signature in signatures for entry in signature.inputs + signature.outputs])
        for tensor in graph.tensors:
            data = model.buffers[tensor.buffer].data
            tensor.buffer = constants.setdefault(b"" if data is None else bytes(data), len(constants))
    model.buffers = [schema.BufferT(np.frombuffer(data, np.uint8) if data else None) for data in constants]
    model.metadata = model.metadataBuffer = None

    operators = [op for graph in model.subgraphs for op in graph.operators]
    used_indices = sorted({op.opcodeIndex for op in operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used_indices]
    for op in operators:
        op.opcodeIndex = used_indices.index(op.opcodeIndex)

    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _prune_tensors(graph: schema.SubGraphT, entries: list[schema.TensorMapT]) -> None:
    """Drop the tensors that nothing uses, and name only those of the signature."""
    nodes = [graph, *graph.operators]
    used_indices = sorted({index for node in nodes for index in (*node.inputs, *node.outputs) if index >= 0})
    new_indices = {old: new for new, old in enumerate(used_indices)} | {-1: -1}
    graph.tensors = [graph.tensors[index] for index in used_indices]
    for node in nodes:
        node.inputs, node.outputs = ([new_indices[index] for index in side] for side in (node.inputs, node.outputs))
    for tensor in graph.tensors:
        tensor.name = None
        if tensor.quantization and tensor.quantization.scale is None:
            tensor.quantization = None
    for entry in entries:
        entry.tensorIndex = new_indices[entry.tensorIndex]
        graph.tensors[entry.tensorIndex].name = entry.name
