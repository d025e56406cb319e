"""Dynamic-range int8 quantization of a flatbuffer's weights.

The converter's own option quantizes every large constant, including the front end's DFT matrices. ai-edge-quantizer
0.10 pins LiteRT to 2.3.0, which is older than the runtime requires.
"""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

FLOAT_SCOPE = "keep_float"  # the constants of ops made under this name scope stay float32
MIN_WEIGHT_COUNT = 8192  # smaller layers save little and are the most sensitive

Op = schema.BuiltinOperator
# The first version of each op that supports these quantized inputs.
OP_VERSIONS = {Op.CONV_2D: 5, Op.FULLY_CONNECTED: 12, Op.GATHER: 2, Op.DEQUANTIZE: 2}


def quantize_weights(model: schema.ModelT) -> None:
    """Store the large kernels as int8 with a scale for each output, and the word embedding with one scale."""
    for graph in model.subgraphs:
        editor = _SubgraphEditor(model, graph)
        graph.operators = [new_op for op in graph.operators for new_op in editor.rewrite_op(op)]


class _SubgraphEditor:
    """Adds tensors to one subgraph. `serialize_model` later drops the unused floats and merges equal constants."""

    def __init__(self, model: schema.ModelT, graph: schema.SubGraphT) -> None:
        self.model, self.tensors = model, graph.tensors

    def rewrite_op(self, op: schema.OperatorT) -> list[schema.OperatorT]:
        code = self.model.operatorCodes[op.opcodeIndex].builtinCode
        rewriters = {
            Op.CONV_2D: self._quantize_kernel,
            Op.FULLY_CONNECTED: self._quantize_dense,
            Op.GATHER: self._quantize_embedding,
        }
        if code not in rewriters or FLOAT_SCOPE.encode() in self.tensors[op.outputs[0]].name:
            return [op]
        weights = self._read_floats(op.inputs[0 if code == Op.GATHER else 1])
        if weights.size < MIN_WEIGHT_COUNT:
            return [op]
        op.opcodeIndex, op.inputs = self._resolve_opcode(code), list(op.inputs)
        return [op, *rewriters[code](op, weights)]

    def _quantize_kernel(self, op: schema.OperatorT, kernel: np.ndarray) -> list[schema.OperatorT]:
        op.inputs[1] = self._add_constant(*_quantize_symmetric(kernel, scale_count=len(kernel)))
        return []

    def _quantize_dense(self, op: schema.OperatorT, kernel: np.ndarray) -> list[schema.OperatorT]:
        op.builtinOptions.asymmetricQuantizeInputs = True
        return self._quantize_kernel(op, kernel)

    def _quantize_embedding(self, op: schema.OperatorT, table: np.ndarray) -> list[schema.OperatorT]:
        op.inputs[0] = self._add_constant(*_quantize_symmetric(table, scale_count=1))
        dequantize = self._append_op(op, Op.DEQUANTIZE)
        row = self.tensors[op.outputs[0]]
        row.type, row.quantization = schema.TensorType.INT8, self.tensors[op.inputs[0]].quantization
        return [dequantize]

    def _append_op(self, op: schema.OperatorT, code: int) -> schema.OperatorT:
        """Return an op of type `code` that reads the result of `op` and writes its former output tensor."""
        result, op.outputs = op.outputs, [len(self.tensors)]
        self.tensors.append(copy.copy(self.tensors[result[0]]))
        return schema.OperatorT(self._resolve_opcode(code), list(op.outputs), result)

    def _read_floats(self, index: int) -> np.ndarray:
        """Return a tensor's values, or an empty array if it is not a float constant."""
        tensor = self.tensors[index]
        data = self.model.buffers[tensor.buffer].data
        if data is None or tensor.type != schema.TensorType.FLOAT32:
            return np.zeros(0)
        return np.frombuffer(data, np.float32).reshape(tensor.shape)

    def _add_constant(self, values: np.ndarray, scales: np.ndarray) -> int:
        tensor = schema.TensorT(list(values.shape), schema.TensorType.INT8, len(self.model.buffers))
        tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
        self.model.buffers.append(schema.BufferT(values.ravel().view(np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _resolve_opcode(self, code: int) -> int:
        known = [(entry.builtinCode, entry.version) for entry in self.model.operatorCodes]
        if (code, OP_VERSIONS[code]) in known:
            return known.index((code, OP_VERSIONS[code]))
        self.model.operatorCodes.append(schema.OperatorCodeT(code, None, OP_VERSIONS[code], code))
        return len(known)


def _quantize_symmetric(weights: np.ndarray, scale_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values, and the scale of each of `scale_count` equal parts."""
    parts = weights.reshape(scale_count, -1)
    peaks = np.abs(parts).max(axis=1)
    scales = np.maximum(peaks, max(1e-4 * peaks.max(), 1e-9)) / 127
    return np.round(parts / scales[:, None]).astype(np.int8).reshape(weights.shape), scales
