"""Run a program, and print its attempts to reach a network as a last line of JSON.

It is meant for a fresh network namespace. There every attempt fails for want of a route, and the kernel counts those
failures, which shows the attempts of native code too.
"""

import json
import socket
import sys
from pathlib import Path

attempts = []


def note(event, arguments):
    is_lookup = event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
    if is_lookup or (event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX):
        attempts.append(f"{event}{arguments}")


def unrouted_packets():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    version6 = Path("/proc/net/snmp6")
    counters6 = dict(map(str.split, version6.read_text().splitlines())) if version6.exists() else {}
    return int(values[names.index("OutNoRoutes")]) + int(counters6.get("Ip6OutNoRoutes", 0))


if __name__ == "__main__":
    sys.addaudithook(note)
    exec(sys.argv.pop(1), {"__name__": "__main__"})
    print(json.dumps({"python": attempts, "kernel": unrouted_packets()}))
