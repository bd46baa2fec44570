"""Send images to a detector that Triton serves."""

import argparse

from tritonclient import grpc
from tritonclient.utils import np_to_triton_dtype

import edgeood
from edgeood.data.datasets.opening import open_data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="the exported folder, for its preprocessing and class names")
    parser.add_argument("model", help="the name given to `edgeood triton`")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--server", default="localhost:8001")
    given = parser.parse_args()

    description = edgeood.load(given.bundle, "cpu").description
    client = grpc.InferenceServerClient(given.server)
    input_name = client.get_model_metadata(given.model).inputs[0].name
    for path in given.images:
        try:
            batch = open_data([path]).sample(description.graph_input, 1)
        except edgeood.EdgeoodError:
            print(path, "unreadable")
            continue
        # One image a request: Triton joins the requests of all clients into batches.
        request = grpc.InferInput(input_name, batch.shape, np_to_triton_dtype(batch.dtype))
        request.set_data_from_numpy(batch)
        reply = client.infer(given.model, [request])
        wanted = ["ood_score", "is_ood", *["logits"] * description.has_classes, *["cause"] * description.has_causes]
        outputs = {name: reply.as_numpy(name) for name in wanted + ["doubt", "is_accepted"] * bool(description.refusal)}
        result = edgeood.Result(outputs, description.classes.names, single=True, kind=description.kind)
        verdict = (result.label or "familiar") if result.is_accepted else "refused"
        verdict = (result.cause or "unfamiliar") if result.is_ood else verdict
        print(path, verdict, f"{result.ood_score:.2f}")


if __name__ == "__main__":
    main()
