"""From a torch module, or from weights that spandrel knows, to an ONNX graph."""

import copy
import io
import os
import pickle
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.imported.conventions import probe_photo
from edgesr.networks.imported.graph import Runner, gap
from edgesr.networks.imported.standard import MAX_GAP
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.sizes import DEFAULT_SIZE, Size

TRACED_SIZE, CHECKED_SIZE = (64, 64), (192, 128)
TRACED_OPSET = 17


class _Described(nn.Module):
    """Called as spandrel calls it, but without its padding, which would fix the size."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.model, self._call = descriptor.model, descriptor._call_fn

    def forward(self, picture: Tensor) -> Tensor:
        return self._call(self.model, picture)


class _Padded(nn.Module):
    """Gives the module sides that are a multiple of some number."""

    def __init__(self, module: nn.Module, multiple: int) -> None:
        super().__init__()
        self.model, self._multiple = module, multiple

    def forward(self, picture: Tensor) -> Tensor:
        height, width = map(int, picture.shape[2:])
        below, right = -height % self._multiple, -width % self._multiple
        if not (below or right):
            return _first(self.model(picture))
        padded = F.pad(picture, [0, right, 0, below], "replicate")
        # The reshape only tells the exporter the size, which it loses in the padding.
        shape = 1, int(picture.shape[1]), height + below, width + right
        output = _first(self.model(padded.reshape(shape)))
        scale = int(output.shape[3]) // (width + right)
        return output[:, :, : height * scale, : width * scale]


def read_weights(path: Path) -> nn.Module:
    """The network that spandrel recognises in a file's tensors. None of the file's code runs."""
    import spandrel

    try:
        descriptor = spandrel.ModelLoader("cpu").load_from_state_dict(_tensors(path))
    except EdgesrError:
        raise
    except Exception as error:  # a near miss fails anywhere inside an architecture's loader
        raise EdgesrError(
            "spandrel does not know its architecture. Build the network in Python, and pass the "
            "module to edgesr.import_model; or export it to ONNX."
        ) from error
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise EdgesrError("it needs a mask. Give a super-resolution or denoising model.")
    return _Described(descriptor)


def _tensors(path: Path) -> Any:
    from spandrel.__helpers.unpickler import RestrictedUnpickle

    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with warnings.catch_warnings(action="ignore"):
            if zipfile.is_zipfile(path):
                return torch.load(path, "cpu", weights_only=True)
            # torch's safe reader refuses files from before 2020. This one takes only tensors too.
            return torch.load(path, "cpu", RestrictedUnpickle, weights_only=False)
    except pickle.UnpicklingError as error:
        raise EdgesrError(
            "it is damaged or holds more than tensors, and a file's code is never run. Give a "
            "file that holds only the model's state_dict()."
        ) from error
    except Exception as error:  # a damaged file fails in many ways
        raise EdgesrError(
            "it is cut short, or is not a state_dict() that torch saved. Copy it again."
        ) from error


@torch.no_grad()
def module_to_onnx(module: nn.Module, size: Size | None = None) -> onnx.ModelProto:
    """Of any size if the module can be traced so, and else for `size`."""
    module = copy.deepcopy(module).cpu().float().eval()
    channels, problem = _channels(module), ""
    size = size or DEFAULT_SIZE
    # Adaptive pooling exports only at a fixed size, and one that it divides.
    attempts = [(module, None), *((_Padded(module, n), size) for n in (1, 8, 64))]
    for network, fixed in attempts:
        try:
            example = torch.from_numpy(probe_photo(fixed or TRACED_SIZE, channels))
            model = _traced(network.eval(), example, fixed)
            # Tracing turns Python's arithmetic on sizes into constants, which another size shows.
            picture = probe_photo(fixed or CHECKED_SIZE, channels)
            expected = _first(network(torch.from_numpy(picture))).numpy()
        except Exception as error:  # anything that the user's code or the exporter raises
            problem = str(error).strip().partition("\n")[0].partition(". ")[0]
            continue
        if gap(Runner(model)(picture), expected) <= MAX_GAP:
            return model
        problem = "the graph gives another picture than the module"
    raise EdgesrError(f"it cannot be exported to ONNX ({problem}). Give an ONNX file of it.")


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple | list) else output


def _channels(module: nn.Module) -> int:
    problems = []
    for channels in (3, 1):
        try:
            module(torch.from_numpy(probe_photo(TRACED_SIZE, channels)))
            return channels
        except Exception as error:  # anything that the user's code raises
            problems.append(str(error))
    raise EdgesrError(f"it takes neither a 1x3x64x64 nor a 1x1x64x64 picture: {problems[0]}")


@contextmanager
def _quietly() -> Iterator[None]:
    """This exporter says that it is deprecated, and on failing its C++ prints the whole graph."""
    sys.stdout.flush()
    stdout = os.dup(1)
    with open(os.devnull, "w") as nowhere, warnings.catch_warnings(action="ignore"):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)


def _traced(module: nn.Module, example: Tensor, fixed: Size | None) -> onnx.ModelProto:
    stream = io.BytesIO()
    with _quietly():
        torch.onnx.export(
            module,
            (example,),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=TRACED_OPSET,
            input_names=["input"],
            dynamic_axes=None if fixed else {"input": {2: "height", 3: "width"}},
        )
    return onnx.load_from_string(stream.getvalue())
