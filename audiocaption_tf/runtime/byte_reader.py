"""Sequential reading with lookahead, for input that may not be seekable."""

from collections.abc import Iterator

READ_BYTES = 1 << 18


class ByteReader:
    """A read-only, non-seekable file object over an iterator of byte strings."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._buffer = b""

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the input, without consuming them."""
        while len(self._buffer) < size and (block := next(self._blocks, b"")):
            self._buffer += block
        return self._buffer[:size]

    def read(self, size: int = READ_BYTES, /) -> bytes:
        """Consume up to `size` bytes. Blocks only until one byte is available, and returns `b""` at the end."""
        available = self._buffer or next(self._blocks, b"")
        self._buffer = available[size:]
        return available[:size]

    def unread(self, data: bytes) -> None:
        """Push `data` back to the start of the input."""
        self._buffer = data + self._buffer

    def iter_blocks(self, size: float = float("inf")) -> Iterator[bytes]:
        """Consume and yield the next `size` bytes, or by default all remaining bytes."""
        while size > 0 and (block := self.read(int(min(size, READ_BYTES)))):
            size -= len(block)
            yield block

    def skip(self, size: float = float("inf")) -> None:
        """Discard the next `size` bytes, or by default all remaining bytes."""
        for _ in self.iter_blocks(size):
            pass
