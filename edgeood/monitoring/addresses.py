"""URLs that may hold secrets: reading them as users type them, and naming them safely."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, quote, urlsplit

from edgeood.errors import EdgeoodError

_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.IGNORECASE | re.DOTALL)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HOST = r"(?:\[[0-9a-fA-F:.%\w]+\]|[\w.-]*)(?::\d{1,5})?"
_DEFAULT_PORTS = {"rtsps": 322, "https": 443, "rtmps": 443, "mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    name: str  # safe to print. A token may be anywhere after the host.
    url: str = field(repr=False)

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def host_and_port(self) -> tuple[str, int]:
        return self.parts.hostname or "", self.parts.port or _DEFAULT_PORTS[self.parts.scheme]


def from_environment(text: str) -> str:
    """With each ${NAME} replaced. A value in the place of a user's name or password may hold any character."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise EdgeoodError(f"The environment has no {found[1]}. Set it, or remove ${{{found[1]}}}.")
        is_login = re.search(r"://[^/@]*$", text[: found.start()]) and re.match(r"[^/]*@", text[found.end() :])
        return quote(os.environ[found[1]], safe="") if is_login else os.environ[found[1]]

    return _VARIABLE.sub(value, text)


def read_address(given: str, what: str, schemes: tuple[str, ...]) -> Address | None:
    """None if it is no URL."""
    if not (found := _URL.fullmatch(given.strip())):
        return None
    scheme, rest = found[1].lower(), found[2]
    if scheme not in schemes:
        raise EdgeoodError(f"{what}'s scheme cannot be {scheme!r}. Choose from: {', '.join(schemes)}.")
    # A password ends at the first @ that a host and then a path follow. One that comes after a path is that path's.
    if re.match(rf"{_HOST}(?:[/?]|$)", rest) is None:
        if not (parts := re.fullmatch(rf"(.*?)@({_HOST}(?:[/?].*)?)", rest, re.DOTALL)):
            raise EdgeoodError(
                f"{what} has no valid host and port. Write it as {scheme}://USER:PASSWORD@HOST:PORT/PATH."
            )
        rest = f"{quote(parts[1], safe='%:!$&()*+,;=')}@{parts[2]}"
    authority = re.split(r"[/?]", rest)[0]
    # What looks like a host and a path may be a careless password, as in user:123/4@camera.
    host = authority.rpartition("@")[2] if rest.count("@") == authority.count("@") else "..."
    try:
        _ = urlsplit(url := f"{scheme}://{rest}").port
    except ValueError:
        raise EdgeoodError(f"{what} has no valid host and port. A port is at most 65535.") from None
    return Address(f"{scheme}://{host}", url)


def require_address(given: str, what: str, schemes: tuple[str, ...]) -> Address:
    address = read_address(from_environment(given), what, schemes)
    if address is None or not address.parts.hostname:
        raise EdgeoodError(f"{what} takes a URL, such as {schemes[0]}://HOST.")
    return address
