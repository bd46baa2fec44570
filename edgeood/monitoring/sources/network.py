"""Opening a network stream with FFmpeg, with its certificate verified whatever that FFmpeg's defaults are."""

import socket
import ssl
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import certifi
from av.container import InputContainer

from edgeood.data.video.files import ANY_METADATA
from edgeood.errors import EdgeoodError, explained
from edgeood.monitoring.addresses import Address
from edgeood.monitoring.settings import SourceSettings

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "rtp")
_SECURE = ("rtsps", "rtmps", "https")
# Microseconds, and frames. By default FFmpeg studies a stream for five seconds before it gives the first frame.
_QUICK_START = {"analyzeduration": "500000", "fpsprobesize": "0"}
_NETWORK = {
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "srtp", "crypto", "httpproxy"]),  # a playlist gets no local file
    "rtsp_flags": "prefer_tcp",  # lost UDP packets smear the picture, which would be flagged
    "pattern_type": "none",  # or a snapshot's URL with %20d in it would stand for a numbered series
    "tls_verify": "1",
}
# Which of them a stream needs shows only once it is open.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


class Stream:
    """A URL."""

    def __init__(self, address: Address, settings: SourceSettings) -> None:
        self.name, self._address, self._timeout = address.name, address, settings.timeout
        self._is_pinned, self._verified_name = settings.certificate is not None, ""
        # PyAV's wheels look for the system's certificates where their build machine kept them.
        self._trusted = settings.certificate or ssl.get_default_verify_paths().cafile or certifi.where()
        if self._is_pinned:
            with explained(f"{self._trusted} is no certificate", "Give one in PEM form.", catching=OSError):
                ssl.create_default_context(cafile=self._trusted)

    def open(self) -> InputContainer:
        options = {**_QUICK_START, **_NETWORK, "ca_file": self._trusted}
        if self._is_pinned and self._address.parts.scheme in _SECURE:
            self._verified_name = self._verified_name or self._name_to_verify()
            options["verifyhost"] = self._verified_name
        opened: InputContainer = av.open(
            self._address.url, "r", container_options=options, timeout=self._timeout, **ANY_METADATA
        )
        return opened

    def packets(self, container: InputContainer) -> Iterator["av.Packet[Any] | None"]:
        return container.demux()

    def explain(self, reason: str) -> str:
        """FFmpeg calls a bad certificate an input/output error."""
        scheme = self._address.parts.scheme
        if scheme == "rtp":
            return f"{reason}. RTP alone carries only MPEG-TS and JPEG. For H.264 or H.265, give the sender's .sdp file"
        with suppress(OSError):
            try:
                if scheme in _SECURE and not self._verified_name:
                    self._handshake(check_name=True)
            except ssl.SSLCertVerificationError as error:
                problem = error.verify_message.partition(",")[0].rstrip(".")
                return f"its certificate is not trusted ({problem}). Give the camera's own with --certificate"
        return reason

    def _name_to_verify(self) -> str:
        """A camera's own certificate seldom names its address. Whoever holds that very one is the camera."""
        found, content = self._handshake(check_name=False)
        if "".join(ssl.DER_cert_to_PEM_cert(content).split()) not in "".join(Path(self._trusted).read_text().split()):
            return self._address.host_and_port[0]  # the file is an authority's, which vouches for other hosts too
        common = [value for part in found["subject"] for key, value in part if key == "commonName"]
        others = [value for kind, value in found.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
        return str([*others, *common, self._address.host_and_port[0]][0])

    def _handshake(self, *, check_name: bool) -> tuple[Any, bytes]:
        context, (host, port) = ssl.create_default_context(cafile=self._trusted), self._address.host_and_port
        context.check_hostname, context.verify_flags = check_name, ssl.VERIFY_X509_PARTIAL_CHAIN
        with (
            socket.create_connection((host, port), self._timeout) as plain,
            context.wrap_socket(plain, server_hostname=host) as secure,
        ):
            return secure.getpeercert(), secure.getpeercert(binary_form=True) or b""


class DescribedStream:
    """RTP, with the SDP file that says what it carries."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        if not path.is_file():
            raise EdgeoodError(f"{path} is no file.")
        self.name, self._path, self._timeout = str(path), path.absolute(), settings.timeout

    def open(self) -> InputContainer:
        options = {**_QUICK_START, "protocol_whitelist": "file,udp,rtp,srtp,crypto"}
        opened: InputContainer = av.open(
            f"file:{self._path}", "r", "sdp", container_options=options, timeout=self._timeout, **ANY_METADATA
        )
        return opened

    def packets(self, container: InputContainer) -> Iterator["av.Packet[Any] | None"]:
        return container.demux()

    def explain(self, reason: str) -> str:
        return reason
