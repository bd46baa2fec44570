"""Reading a .pt2 file without running code from it.

torch.export.load unpickles objects, loads compiled libraries, and evaluates the archive's guards and shape formulas
as Python. So it is given a copy from which all that has been removed or checked.
"""

import ast
import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from edgeood.errors import EdgeoodError, explained
from edgeood.sources.inputs import DeclaredShape
from edgeood.storage.scratch import scratch_folder

_PLAIN_MEMBER = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+|models/model\.json|data/sample_inputs/model\.pt"
    r"|data/weights/(weight_\d+|model_weights_config\.json)|data/constants/(tensor_\d+|model_constants_config\.json)"
)
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims)\.(?!from_file|save)\w+\.\w+|torch\.sym_\w+|math\.(trunc|floor|ceil)"
    r"|_operator\.(add|sub|mul|floordiv|truediv|mod|neg|pow|eq|ne|le|lt|ge|gt|and_|or_|getitem)"
)
_FORMULAS = frozenset({"Symbol", "Integer", "Add", "Mul", "Pow", "FloorDiv", "CleanDiv", "Mod", "PythonMod", "Max"})
_FORMULAS |= {"Min", "Equality", "Unequality", "GreaterThan", "LessThan", "StrictGreaterThan", "StrictLessThan"}
_NAME_KEYS = frozenset({"name", "as_name", "fqn", "parameter_name", "buffer_name", "tensor_constant_name"})
_CONTAINERS = re.compile(r"builtins\.(tuple|list|dict)|collections\.(OrderedDict|namedtuple)|transformers\.[\w.]+")
_CURE = "Save a plain model in evaluation mode with a current torch.export.save, or export it to ONNX."


def load_program(path: Path) -> torch.export.ExportedProgram:
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Check the path.")
    failure = f"Cannot load {path} safely", _CURE
    with scratch_folder() as folder:
        # Whatever stops the vetting, the file is not one that we know to be safe.
        with (
            explained(*failure),
            zipfile.ZipFile(path) as archive,
            zipfile.ZipFile(folder / "model.pt2", "w") as vetted,
        ):
            for member in archive.namelist():
                if not member.partition("/")[2].startswith("extra/"):
                    vetted.writestr(member, _vetted(member.partition("/")[2], archive.read(member)))
        with explained(*failure):
            program = torch.export.load(folder / "model.pt2")
    if len(program.graph_signature.user_inputs) != 1:
        raise EdgeoodError(f"{path} takes several inputs. Export it with the image alone.")
    return program


def traced_input(program: torch.export.ExportedProgram) -> torch.Tensor:
    (node,) = (node for node in program.graph.nodes if node.name == program.graph_signature.user_inputs[0])
    tensor: torch.Tensor = node.meta["val"]
    return tensor


def program_input(program: torch.export.ExportedProgram) -> DeclaredShape:
    return tuple(size if isinstance(size, int) else None for size in traced_input(program).shape[1:])


def _vetted(member: str, content: bytes) -> bytes:
    if not _PLAIN_MEMBER.fullmatch(member):
        raise ValueError(f"it holds {member}, which is not plain weights or a graph")
    if member.endswith(".pt") and content:
        try:
            torch.load(io.BytesIO(content), weights_only=True, map_location="cpu")
        except Exception as error:
            raise ValueError("its sample inputs hold pickled objects") from error
    if not member.endswith(".json"):
        return content
    document = json.loads(content)
    if "guards_code" in document:
        document["guards_code"] = []
    for key, value in _leaves(document):
        if not _is_plain(key, value):
            raise ValueError(f"its {key} {str(value)[:80]!r} could run code")
        if key == "training":
            raise ValueError("it was exported in training mode")
    return json.dumps(document).encode()


def _leaves(document: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(document, dict):
        if document.get("name") in ("training", "train") and document.get("arg") == {"as_bool": True}:
            yield "training", True
        for inner, value in document.items():
            if key in ("tensor_values", "sym_int_values", "config", "range_constraints"):
                yield "name", inner
            yield from _leaves(json.loads(value) if inner in ("in_spec", "out_spec") else value, inner)
    elif isinstance(document, list):
        for value in document:
            yield from _leaves(value, key)
    else:
        yield key, document


def _is_plain(key: str, value: Any) -> bool:
    if key == "use_pickle":
        return not value
    if not isinstance(value, str):
        return True
    if key in ("target", "as_operator"):
        return bool(_OPERATOR.fullmatch(value))
    if key in _NAME_KEYS or key == "forward_arg_names":  # they become identifiers in generated code
        return bool(re.fullmatch(r"[\w.]*", value))
    if key == "type" and "." in value:
        return bool(_CONTAINERS.fullmatch(value))
    if key == "context":
        return "__enum__" not in value
    return key != "expr_str" or all(map(_is_arithmetic, ast.walk(ast.parse(value, mode="eval"))))


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _FORMULAS or node.id in ("true", "false")
    if isinstance(node, ast.Constant):
        return not isinstance(node.value, str) or bool(re.fullmatch(r"[a-z]\d+", node.value))
    return isinstance(node, ast.Expression | ast.Call | ast.keyword | ast.Load | ast.UnaryOp | ast.USub)
