"""Writes small .tflite files. A test that imports this is skipped where LiteRT is missing."""

from pathlib import Path

import numpy as np
import pytest

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


class Graph:
    """Writes a .tflite file."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], buffers=[schema.BufferT()], operatorCodes=[]
        )

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, name, shape, dtype="float32", scale=None, zero_point=0, content=None):
        tensor = schema.TensorT(name=name, shape=list(map(abs, shape)), shapeSignature=list(shape))
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[scale], zeroPoint=[zero_point]
            )
        if content:
            tensor.buffer = self.buffer(content)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, scale=None):
        name = f"constant{len(self.graph.tensors)}"
        return self.tensor(name, values.shape, values.dtype.name, scale, content=values.tobytes())

    def op(self, op_type, inputs, output, custom_name=None):
        code, codes = getattr(schema.BuiltinOperator, op_type), self.model.operatorCodes
        operator = schema.OperatorT(
            opcodeIndex=len(codes), inputs=inputs, outputs=[] if output is None else [output]
        )
        if op_type == "FULLY_CONNECTED":
            operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
            operator.builtinOptions = schema.FullyConnectedOptionsT()
        codes.append(schema.OperatorCodeT(min(code, 127), custom_name, builtinCode=code))
        self.graph.operators.append(operator)
        return output

    def options(self, kind, **fields):
        """Give the latest operator its options."""
        operator = self.graph.operators[-1]
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        operator.builtinOptions = getattr(schema, f"{kind}T")(**fields)

    def sign(self, key, input_name, output_name):
        signature = schema.SignatureDefT(
            inputs=[schema.TensorMapT(input_name, self.graph.inputs[0])],
            outputs=[schema.TensorMapT(output_name, self.graph.outputs[0])],
            signatureKey=key,
        )
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]
        return self

    def save(self, name="model.tflite"):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        Path(name).write_bytes(builder.Output())
        return Path(name)
