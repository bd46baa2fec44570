"""Detection by the Gram score's row reductions and, on transformers, by its two readings of tokens."""

import edgeood
from benchmarks.common import RESNET, arguments, heading, row


def main():
    given = arguments(__doc__, models=[RESNET, "vit_small_patch16_224.augreg_in21k_ft_in1k"]).parse_args()
    heading("Model", "Options", "AUROC", "TNR at 95% TPR", "Fused / forward")
    for model in given.models:
        variants = [{"gram_reduce": "max"}, {"gram_reduce": "sum"}] + [{"gram_tokens": "single"}] * ("vit" in model)
        for options in variants:
            sets = given.data, given.inside, given.ood
            (found,) = edgeood.compare(f"timm:{model}", *sets, methods=["gram"], labels="true", **options)["methods"]
            name = " ".join(f"{key}={value}" for key, value in options.items())
            row(model, name, 100 * found["auroc"], 100 * found["tnr_at_95_tpr"], f"{found['overhead']:.2f}")


if __name__ == "__main__":
    main()
