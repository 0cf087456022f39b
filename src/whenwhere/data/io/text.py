"""From the bytes of a text file to UTF-8 with plain line ends."""

import codecs
import gzip
import io

from whenwhere.data.io.limits import MAX_LINE, check_expansion, check_memory
from whenwhere.errors import WhenwhereError

_CHUNK = 2**24


def plain_text(name: str, content: bytes, encoding: str) -> bytes:
    """Raises UnicodeError if the content is not text in this encoding."""
    if content.startswith(b"\x1f\x8b"):
        content = _unpacked(name, content)
    try:
        # Most logs are ASCII, and then need no copy.
        if not (codecs.lookup(encoding).name == "utf-8" and content.isascii()):
            check_memory(name, 3 * len(content))
            content = content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError as error:
        raise WhenwhereError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-16.") from error
    if content.count(b"\0", 0, 100) > 4:  # UTF-16 without a mark, or not text at all
        raise UnicodeError
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _unpacked(name: str, content: bytes) -> bytes:
    buffer = io.BytesIO()  # unlike a join, it never holds the text twice
    packed = io.BytesIO(content)
    with gzip.GzipFile(fileobj=packed) as stream:
        while chunk := stream.read(_CHUNK):
            buffer.write(chunk)
            check_expansion(name, packed.tell(), buffer.tell())
            check_memory(name, 2 * buffer.tell())
    return buffer.getvalue()


def check_lines(name: str, text: bytes) -> None:
    # A line past the limit covers at least one of these positions.
    for position in range(0, len(text), MAX_LINE):
        start, stop = text.rfind(b"\n", 0, position) + 1, text.find(b"\n", position)
        line = text[start : min(len(text) if stop < 0 else stop, start + 4 * MAX_LINE + 4)]
        if len(line.decode(errors="ignore")) > MAX_LINE:
            raise WhenwhereError(
                f"{name} has a line longer than the limit, {MAX_LINE:,} characters."
            )


def first_line(error: BaseException) -> str:
    """As much of a library's error as belongs in a message."""
    return str(error).partition("\n")[0][:200]
