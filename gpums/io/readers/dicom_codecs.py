"""A pydicom plug-in for lossless JPEG and JPEG-LS, in which hospitals export much of their data.

pydicom has no decoder of its own for them, and imagecodecs is here already.
"""

from __future__ import annotations

import threading

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_CODECS = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}
_lock = threading.Lock()


def register(syntax: uid.UID) -> None:
    """Offer pydicom our decoder for a transfer syntax, after any that it has."""
    if syntax in _CODECS:
        with _lock:
            decoder = get_decoder(syntax)
            if "gpums" not in decoder.available_plugins:
                decoder.add_plugin("gpums", (__name__, decode_frame.__name__))


def is_available(syntax: uid.UID) -> bool:
    return syntax in _CODECS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    pixels = getattr(imagecodecs, _CODECS[runner.transfer_syntax])(encoded)
    runner.set_option("planar_configuration", 0)
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}"))
