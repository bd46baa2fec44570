"""Keeping converted models, since converting one takes longer than the rest of a second export."""

from collections.abc import Callable

import onnx_ir as ir

from edgeood.cache import cache_folder
from edgeood.checksums import sha256
from edgeood.graph import io
from edgeood.progress import log


def kept_graph(convert: Callable[[], ir.Model], *identity: object) -> ir.Model:
    with cache_folder("graph", *identity) as folder:
        # A file is named after its own digest, so a damaged or half-written one is passed over.
        for path in folder.glob("*.onnx"):
            if sha256(path) == path.stem:
                log.info("Reusing the converted model")
                return io.load(path)
        model = convert()
        if io.weight_bytes(model) <= io.SINGLE_FILE_LIMIT:
            try:
                io.save(model, path := folder / "unfinished.onnx")
                path.replace(path.with_stem(sha256(path)))
            except OSError as error:  # a full cache must not stop the export
                path.unlink(missing_ok=True)
                log.warning("The converted model will not be kept for later runs (%s).", error)
        return model
