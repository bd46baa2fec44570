"""Bringing an older artifact's header up to the current format."""

from typing import Any

# Version 1 kept these in its code. They stay as they were there, whatever the methods' defaults become.
_CONSTANTS_OF_VERSION_1: dict[str, dict[str, Any]] = {
    "blend": {"least_agreement": 1e-4, "level": 0.5, "likeliest": 16},
    "cosine": {"likeliest": 16},
    "gram": {"dead": 1e-6, "ceiling": 1e9, "far_from_every_class": 1000.0},
    "knn": {"knn_k": 10},
    "msp": {"temperature": 1.0},
    "odin": {"temperature": 1000.0},
    "scale": {"percentile": 0.85},
}


def from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """It had no recipe, no probe of the score, and no note of whether its arrays were cropped."""
    description = header["description"]
    recipe = {
        "method": description["method"],
        "parameters": _CONSTANTS_OF_VERSION_1.get(description["method"], {}) | (header["gram"] or {}),
        "false_alarm_rate": description["false_alarm_rate"],
        "precision": description["precision"],
        "target": header["plan"]["target"],
        "logits": header["logits_output"],
        "taps": [tap["tensor"] for tap in header["taps"]],
        "network_input": description["input"],
    }
    return header | {"recipe": recipe, "has_frames": None}
