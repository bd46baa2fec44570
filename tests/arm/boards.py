"""Folders for qemu's -L: the Arm libraries, and what Linux says of a Jetson AGX Orin's twelve cores."""

import sys
from pathlib import Path

CORES, CLUSTER = 12, 4
FEATURES = "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp"


def write_board(folder, libraries, online):
    files = {"kernel_max": 255, "possible": f"0-{CORES - 1}", "present": f"0-{CORES - 1}", "online": f"0-{online - 1}"}
    files["offline"] = f"{online}-{CORES - 1}" if online < CORES else ""
    for core in range(CORES):
        files[f"cpu{core}/online"] = int(core < online)
        # A core that is switched off keeps its frequencies, and loses its topology.
        files[f"cpu{core}/cpufreq/cpuinfo_min_freq"] = 115_200
        files[f"cpu{core}/cpufreq/cpuinfo_max_freq"] = 2_201_600
        if core < online:
            files |= {f"cpu{core}/topology/{name}": value for name, value in topology(core, online).items()}
    for name, value in files.items():
        write(folder / "sys/devices/system/cpu" / name, f"{value}\n")
    write(folder / "proc/cpuinfo", "".join(map(description, range(online))))
    (folder / "usr").mkdir()
    for name in ("lib", "usr/lib"):
        (folder / name).symlink_to(libraries / name)


def topology(core, online):
    first = core - core % CLUSTER
    cluster = f"{first}-{min(first + CLUSTER, online) - 1}"
    return {
        "core_id": core % CLUSTER,
        "physical_package_id": core // CLUSTER,
        "core_cpus_list": core,
        "thread_siblings_list": core,
        "cluster_cpus_list": cluster,
        "core_siblings_list": cluster,
        "package_cpus_list": cluster,
    }


def description(core):
    return (
        f"processor\t: {core}\nBogoMIPS\t: 62.50\nFeatures\t: {FEATURES}\nCPU implementer\t: 0x41\n"
        "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n\n"
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


if __name__ == "__main__":
    arm = Path(sys.argv[1])
    write_board(arm / "boards/all-cores", arm / "root", online=CORES)
    write_board(arm / "boards/eight-cores", arm / "root", online=8)
