"""What the CPU offers for integer arithmetic, which changes every INT8 figure."""

import platform
from pathlib import Path

# By the names that Linux gives them.
X86 = {"avx2": "AVX2", "avx_vnni": "AVX-VNNI", "avx512_vnni": "AVX-512 VNNI", "amx_int8": "AMX"}
ARM = {"asimddp": "dot products", "i8mm": "I8MM"}


def describe_cpu():
    listing = Path("/proc/cpuinfo")
    if not listing.exists():
        return f"CPU: {platform.processor()}, whose features only Linux lists."
    lines = (line.partition(":") for line in listing.read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    known, present = (X86, fields["flags"]) if "flags" in fields else (ARM, fields.get("Features", ""))
    features = ", ".join(f"{name} {'yes' if flag in present.split() else 'no'}" for flag, name in known.items())
    return f"CPU: {fields.get('model name', platform.machine())}. {features}."
