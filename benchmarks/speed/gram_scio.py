"""The Gram score against scio's: agreement where the definitions coincide, and speed side by side.

Needs Python 3.12 and: pip install scio-pypi
The head is cut to the classes of --data, which favours scio: it measures the deviation from every class.
"""

import sys
import tempfile
from functools import partial

import numpy as np
import timm
import torch
from scio.recorder import Recorder
from scio.scores import Gram

import edgeood
from benchmarks.common import PEER_TAPS, RESNET, arguments, cut_to_classes, heading, row, timm_images
from edgeood.timing import interleave, ratio

TAPS = PEER_TAPS[RESNET]


class RowMaximumGram(Gram):
    """scio with the row reduction that its documentation describes, where its code sums the upper triangle."""

    def layer_stats(self, activations):
        f = activations.double().reshape(len(activations), activations.shape[1] if activations.ndim == 4 else 1, -1)
        return torch.hstack([(f**p @ (f**p).mT).abs().amax(2) ** (1 / p) for p in range(1, self.max_gram_order + 1)])


def fitted_peer(kind, model, taps, images, labels, **options):
    recorder = Recorder(model, input_data=images[:1])
    children = list(dict(model.named_children()))
    recorder.record(*((1, children.index(name) + 1) for name in taps))
    assert list(recorder.recorded_modules.values()) == [model.get_submodule(name) for name in taps]
    peer = kind(**options)
    peer.fit(recorder, images, labels)
    return peer


def exported(model, taps, images, out, **options):
    edgeood.export(model, images, out, method="gram", taps=taps, keep_strangers=True, **options)
    return edgeood.load(out)


@torch.no_grad()
def main():
    given = arguments(__doc__, test_sets=False).parse_args()
    model = timm.create_model(RESNET, pretrained=True)
    folder = timm_images(model, given.data)
    model = cut_to_classes(model, folder.classes)
    chosen = np.linspace(0, len(folder) - 1, 120).astype(int)
    images, labels = torch.stack([folder[i][0] for i in chosen]), torch.tensor(folder.targets)[chosen]
    is_fresh = torch.arange(120) % 6 == 0
    known, labels, fresh = images[~is_fresh], labels[~is_fresh], images[is_fresh]

    cases = [
        ("vector taps", Gram, TAPS[-2:], {}),
        ("vector taps, act_norm 2, cut_off 0.2", Gram, TAPS[-2:], {"act_norm": 2, "cut_off": 0.2}),
        ("vector taps, mode diff", Gram, TAPS[-2:], {"mode": "diff"}),
        ("layer4 too, scio with the row maximum", RowMaximumGram, TAPS[-3:], {"max_gram_order": 3}),
    ]
    worst = 0.0
    heading("Case", "Largest difference / largest score")
    with tempfile.TemporaryDirectory() as out:
        for name, kind, taps, options in cases:
            logits, conformity = fitted_peer(kind, model, taps, known, labels, **options)(fresh)
            expected = -conformity[torch.arange(len(fresh)), logits.argmax(1)].numpy()
            found = exported(model, taps, known, out, **options)(fresh).ood_score
            worst = max(worst, difference := np.abs(found - expected).max() / np.abs(expected).max())
            row(name, f"{difference:.0e}")

        print()
        heading("Reduction", "Batch", "scio / edgeood", "Fused / forward")
        peer = fitted_peer(Gram, model, TAPS, known[::5], labels[::5])
        for reduce in ("sum", "max"):
            detector = exported(model, TAPS, known, out, gram_reduce=reduce)
            for result in edgeood.bench(out, batch_sizes=(1, 16), seconds=3)["results"]:
                batch = fresh[: result["batch"]]
                times = interleave(
                    {"scio": partial(peer, batch), "ours": partial(detector, batch.numpy())}, 5, warm_up=1
                )
                row(
                    reduce,
                    len(batch),
                    ratio(times["scio"], times["ours"])["median"],
                    result["ratio"]["median"],
                    digits=2,
                )
    sys.exit(int(worst > 1e-3))


if __name__ == "__main__":
    main()
