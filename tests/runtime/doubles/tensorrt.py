"""TensorRT on ONNX Runtime, with only the names that each generation has.

Failures come back as None or False, as they do from TensorRT. An FP16 engine rounds its output to
half precision, and gives NaN if a layer that is not pinned to FP32 leaves FP16's range.
"""

import json
from contextlib import suppress
from enum import Enum, IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

from .cuda import Error, module

try:
    import onnx
except ImportError:  # Under Python 3.6, where a network then shows no layers.
    onnx = None

DataType = Enum("DataType", "FLOAT HALF INT32")
LayerType = Enum("LayerType", "CONSTANT SHAPE OTHER")
MemoryPoolType = Enum("MemoryPoolType", "WORKSPACE")
DTYPES = {"tensor(float)": DataType.FLOAT, "tensor(float16)": DataType.HALF}
LIBRARIES = {"CUBLAS": 0, "CUBLAS_LT": 1, "CUDNN": 2}


def strict(**members):
    """An object with just these attributes: setting any other fails, as it does with pybind11."""
    made = type("Strict", (), {"__slots__": tuple(members)})()
    for name, value in members.items():
        setattr(made, name, value)
    return made


def when(condition, **members):
    return members if condition else {}


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its own INT8 kernels would saturate on some CPUs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def make_tensorrt(machine, version):
    release = tuple(int(part) for part in version.split(".")[:2])
    weak_types = release < (11, 0)
    flags = ["TF32", *(["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"] if weak_types else [])]
    creation = {**when(weak_types, EXPLICIT_BATCH=0), **when(not weak_types, STRONGLY_TYPED=0)}
    return module(
        "tensorrt",
        __version__=version,
        float32=DataType.FLOAT,
        LayerType=LayerType,
        BuilderFlag=IntEnum("BuilderFlag", flags),
        NetworkDefinitionCreationFlag=IntEnum("NetworkDefinitionCreationFlag", creation),
        Logger=type("Logger", (), {"ERROR": 1, "__init__": lambda self, severity: None}),
        Builder=lambda logger: make_builder(machine, version, release),
        OnnxParser=lambda network, logger: make_parser(network, release),
        Runtime=lambda logger: strict(
            deserialize_cuda_engine=lambda plan: make_engine(machine, version, release, plan)
        ),
        TacticSource=IntEnum("TacticSource", {**when(weak_types, **LIBRARIES), "JIT": 4}),
        **when(release >= (8, 4), MemoryPoolType=MemoryPoolType),
        **when(release >= (9, 0), IProgressMonitor=type("IProgressMonitor", (), {})),
    )


def make_layer(node, is_float, release):
    output = SimpleNamespace(dtype=DataType.FLOAT if is_float else DataType.INT32)
    output.name, output.pinned = node.output[0], False

    def set_output_type(index, dtype):
        assert index == 0 and output.dtype == DataType.FLOAT
        output.pinned = dtype == DataType.FLOAT

    return strict(
        name=node.name,
        type=LayerType.SHAPE if node.op_type == "Shape" else LayerType.OTHER,
        num_outputs=1,
        get_output=lambda index: [output][index],
        **when(release < (11, 0), precision=None, set_output_type=set_output_type),
    )


def complaints(graph, release):
    """What that generation's parser refuses, or crashes on."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        given = {field.name: list(field.ints) for field in node.attribute}
        pads = np.reshape(given.get("pads") or [0, 0], (2, -1))
        if node.op_type == "NonZero":
            yield f"No importer for {node.op_type}"
        if release < (8, 5) and node.input and not node.input[-1]:
            yield f"Segmentation fault: {node.op_type} has an empty last input"
        if node.op_type.endswith("Pool") and set(given.get("dilations", [1])) != {1}:
            yield "Pooling cannot be dilated"
        if release < (8, 5) and node.op_type == "AveragePool" and set(pads[1] - pads[0]) - {0, 1}:
            yield "This form of padding is not supported"
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero = (constants[name] for name in node.input[1:])
            if zero.dtype != np.int8 or zero.any() or not (scale > 0).all():
                yield "Quantisation must be signed and symmetric"


def make_parser(network, release):
    errors = []

    def parse_from_file(path):
        assert isinstance(path, str)
        state = network.double_state
        state.source, state.model = Path(path).name, Path(path).read_bytes()
        nodes, integers = [], set()
        if onnx:
            graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(state.model)).graph
            nodes = graph.node
            types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
            integers = {name for name, kind in types.items() if kind not in (1, 10)}
            errors.extend(complaints(graph, release))
        state.quantised = any(node.op_type == "QuantizeLinear" for node in nodes)
        if release < (10, 0) and not state.flags & 1:
            errors.append("This version of the ONNX parser needs the EXPLICIT_BATCH flag")
        state.layers.extend(make_layer(n, n.output[0] not in integers, release) for n in nodes)
        network.num_layers, parser.num_errors = len(nodes), len(errors)
        return not errors

    parser = strict(parse_from_file=parse_from_file, num_errors=0, get_error=errors.__getitem__)
    return parser


def report_progress(machine, config):
    """Whether the build may go on. Like TensorRT, it drops what a monitor raises."""
    monitor = getattr(config, "progress_monitor", None)
    if monitor is None:
        machine.during_build()
        return True
    monitor.phase_start("Timing tactics", None, 5)
    monitor.step_complete("Timing tactics", 1)
    with suppress(KeyboardInterrupt):
        machine.during_build()
    going_on = monitor.step_complete("Timing tactics", 2)
    monitor.phase_finish("Timing tactics")
    return going_on


def make_builder(machine, version, release):
    stamp = f"{version} {machine.name}".encode()

    def create_network(flags):
        state = SimpleNamespace(flags=flags, layers=[])
        return strict(double_state=state, num_layers=0, get_layer=state.layers.__getitem__)

    def create_builder_config():
        state = SimpleNamespace(flags=set(), workspace=None, cache=None)
        state.tactics = 0b10111 if release < (10, 0) else 0b10000

        def set_timing_cache(cache, ignore_mismatch):
            accepted = ignore_mismatch or cache in (b"", stamp)
            state.cache = cache if accepted else state.cache
            return accepted

        def set_memory_pool_limit(pool, size):
            state.workspace = {MemoryPoolType.WORKSPACE: size}[pool]

        return strict(
            double_state=state,
            set_flag=lambda flag: state.flags.add(flag.name),
            get_tactic_sources=lambda: state.tactics,
            set_tactic_sources=lambda mask: setattr(state, "tactics", mask) or True,
            create_timing_cache=bytes,
            set_timing_cache=set_timing_cache,
            get_timing_cache=lambda: strict(serialize=lambda: memoryview(stamp)),
            **when(release < (10, 0), max_workspace_size=0),
            **when(release >= (9, 0), progress_monitor=None),
            **when(release >= (8, 4), set_memory_pool_limit=set_memory_pool_limit),
        )

    def build_serialized_network(network, config):
        machine.need_context()
        graph, settings = network.double_state, config.double_state
        pinned = [
            layer.name
            for layer in graph.layers
            if "OBEY_PRECISION_CONSTRAINTS" in settings.flags
            and layer.precision == DataType.FLOAT
            and layer.get_output(0).pinned
        ]
        machine.builds.append(
            SimpleNamespace(
                source=graph.source,
                flags=settings.flags,
                pinned=pinned,
                workspace=settings.workspace or config.max_workspace_size,
                warm_cache=bool(settings.cache),
                libraries=settings.tactics & 0b111,
            )
        )
        if "build" in machine.faults or not report_progress(machine, config):
            return None
        if "needs_cudnn" in machine.faults and not settings.tactics & 0b100:
            return None
        if graph.quantised and (
            machine.capability < (6, 1) or (release < (11, 0) and "INT8" not in settings.flags)
        ):
            return None
        fp16, model = "FP16" in settings.flags, graph.model
        results = [port.name for port in open_session(model).get_outputs()]
        if fp16 and onnx:
            watched = onnx.load_from_string(model)
            for layer in graph.layers[:-1]:
                output = layer.get_output(0)
                if (
                    layer.name not in pinned
                    and output.dtype == DataType.FLOAT
                    and output.name not in results
                ):
                    watched.graph.output.add().name = output.name
            model = watched.SerializeToString()
        header = {"stamp": stamp.decode(), "fp16": fp16, "wrong": "wrong" in machine.faults}
        header["outputs"] = len(results)
        return memoryview(json.dumps(header).encode() + b"\n" + model)

    return strict(
        create_network=create_network,
        create_builder_config=create_builder_config,
        build_serialized_network=build_serialized_network,
    )


def make_engine(machine, version, release, plan):
    machine.need_context()
    header, _, model = bytes(plan).partition(b"\n")
    if f'"{version} {machine.name}"'.encode() not in header:
        return None
    if "deserialize_once" in machine.faults:
        machine.faults.remove("deserialize_once")
        return None
    header, session = json.loads(header), open_session(model)
    results, sources = session.get_outputs()[: header["outputs"]], session.get_inputs()
    ports = results + sources  # Not the file's order.
    by_name, has_run = {port.name: port for port in ports}, []

    def enqueue(addresses, stream):
        def compute():
            views = {port.name: machine.view(addresses[port.name], np.float32) for port in ports}
            outputs = session.run(None, {p.name: views[p.name].reshape(p.shape) for p in sources})
            overflow = any(np.abs(values).max() > 65504 for values in outputs[len(results) :])
            for port, output in zip(results, outputs[: len(results)]):  # noqa: B905
                if header["fp16"]:
                    output = output.astype(np.float16) * (np.nan if overflow else 1)
                views[port.name][:] = (output[:, ::-1] if header["wrong"] else output).ravel()

        machine.enqueues += 1
        try:  # The first run allocates, and some layers can never be recorded.
            machine.submit(stream, compute, bool(has_run) and "record" not in machine.faults)
        except Error:
            return False
        has_run.append(True)
        return "execute" not in machine.faults

    def create_execution_context():
        addresses = {}
        return strict(
            double_state=Watched(machine, "an execution context"),
            **when(
                release < (10, 0),
                execute_async_v2=lambda bindings, stream: enqueue(
                    {name: bindings[index] for index, name in enumerate(by_name)}, stream
                ),
            ),
            **when(
                release >= (8, 5),
                set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
                execute_async_v3=lambda stream: enqueue(addresses, stream),
            ),
        )

    return strict(
        double_state=Watched(machine, "an engine"),
        num_layers=1,
        create_execution_context=lambda: (
            None if "context" in machine.faults else create_execution_context()
        ),
        **when(
            release < (10, 0),
            num_bindings=len(ports),
            get_binding_name=lambda index: ports[index].name,
            get_binding_shape=lambda index: ports[index].shape,
            get_binding_dtype=lambda index: DTYPES[ports[index].type],
        ),
        **when(
            release >= (8, 5),
            num_io_tensors=len(ports),
            get_tensor_name=lambda index: ports[index].name,
            get_tensor_shape=lambda name: by_name[name].shape,
            get_tensor_dtype=lambda name: DTYPES[by_name[name].type],
        ),
    )


class Watched:
    """Notes when its owner is destroyed outside the context."""

    def __init__(self, machine, what):
        self.machine, self.what = machine, what

    def __del__(self):
        self.machine.released(self.what)
