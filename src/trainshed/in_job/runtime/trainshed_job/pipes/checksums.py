"""Verifies the CRC-32C of thousands of TFRecords at once, with nothing but NumPy.

It gets the records that the scanner has left: those from a damaged one on, or all where its library is missing.

A message followed by its CRC is a multiple of the CRC's polynomial, and so is any row of such messages. So a whole
block is sound if one long division leaves nothing, and dividing by a multiple of the polynomial that has only four
terms is a few XORs of slices.
"""

from __future__ import annotations

import functools
from typing import Any, Iterator, Sequence

import numpy as np

_POLYNOMIAL = 0x11EDC6F41
_REVERSED_POLYNOMIAL = 0x82F63B78
_ALL_BITS = 0xFFFFFFFF
_MASK_DELTA = 0xA282EAD8  # TFRecord masks a CRC: it rotates it right by 15 bits, and adds this
# x^_DEGREE and these terms add up to a multiple of the polynomial. They still do with all exponents doubled.
_DEGREE = 5685
_LOWER_TERMS = (1362, 426, 0)
_TAIL_BYTES = 2 * _DEGREE

# A TFRecord is its length, the CRC of the length, its data, and the CRC of the data.
_LENGTH_BYTES = 8
_CRC_BYTES = 4
_HEADER_BYTES = _LENGTH_BYTES + _CRC_BYTES


class Verifier:
    """Finds the records with wrong checksums. It keeps its working memory from one block to the next."""

    def __init__(self) -> None:
        self._scratch = np.empty(0, np.uint8)

    def damaged(self, data: Any, bounds: Sequence[int]) -> Iterator[int]:
        """The indices of the records with a wrong checksum, in order, found by halving a range that is not sound.

        Record `i` lies from `bounds[i]` to `bounds[i + 1]`.
        """
        edges = np.array(bounds, np.int64)
        pending = [(0, len(bounds) - 1)] if len(bounds) > 1 else []
        while pending:
            first, last = pending.pop()
            starts = edges[first:last]
            ends = edges[first + 1 : last + 1]
            messages = np.concatenate([starts, starts + _HEADER_BYTES])
            checksums = np.concatenate([starts + _LENGTH_BYTES, ends - _CRC_BYTES])
            if self._is_sound(data, messages, checksums):
                continue
            if last - first == 1:
                yield first
            else:
                middle = (first + last) // 2
                pending += [(middle, last), (first, middle)]

    def has_sound_length(self, data: Any, start: int) -> bool:
        """Whether the length of the record at `start` agrees with its checksum. For so few bytes, NumPy is too slow."""
        remainders = _byte_remainders()
        crc = _ALL_BITS
        for byte in data[start : start + _LENGTH_BYTES]:
            crc = remainders[(crc ^ byte) & 0xFF] ^ crc >> 8
        crc ^= _ALL_BITS
        masked = ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_BITS
        return data[start + _LENGTH_BYTES : start + _HEADER_BYTES] == masked.to_bytes(_CRC_BYTES, "little")

    def _is_sound(self, data: Any, messages: Any, checksums: Any) -> bool:
        """Whether all these messages, which lie back to back and are each followed by their masked CRC, are sound.

        `messages` and `checksums` are arrays of their places in `data`.
        """
        start = int(messages[0])
        size = int(checksums[-1]) + _CRC_BYTES - start
        if size > len(self._scratch):
            self._scratch = np.empty(size + size // 8, np.uint8)
        block = self._scratch[:size]
        block[:] = np.frombuffer(data, np.uint8, size, start)
        words = np.ndarray((size - 3,), "<u4", block, 0, (1,))  # one at every byte
        rotated = words[checksums - start] - np.uint32(_MASK_DELTA)
        words[checksums - start] = ~(rotated << 15 | rotated >> 17)  # the CRC unmasked, and before its last inversion
        words[messages - start] ^= np.uint32(_ALL_BITS)  # the CRC's initial value
        return _divides(block)


def _divides(block: Any) -> bool:
    """Whether the polynomial divides these bytes, whose first bit is the highest term. They are overwritten."""
    while len(block) > _TAIL_BYTES:
        # The largest power of two by which the multiple's exponents can be scaled and still fit the block.
        scale = 1 << ((len(block) // _DEGREE).bit_length() - 1)
        if 4 * len(block) < 5 * _DEGREE * scale:  # it would take too little off
            scale //= 2
        count = min(len(block) - _DEGREE * scale, (_DEGREE - _LOWER_TERMS[0]) * scale)
        for term in _LOWER_TERMS:
            distance = (_DEGREE - term) * scale
            block[distance : distance + count] ^= block[:count]
        block = block[count:]
    # What is left is short enough to add up the remainders of its single bits.
    bits = np.unpackbits(block, bitorder="little")
    return not np.bitwise_xor.reduce(_powers()[-len(bits) :] * bits)


@functools.lru_cache(maxsize=None)
def _powers() -> Any:
    """The remainder of each power of x, from the highest that a tail has down to x^0."""
    powers = [1]
    for _ in range(8 * _TAIL_BYTES - 1):
        shifted = powers[-1] << 1
        powers.append(shifted ^ _POLYNOMIAL if shifted >> 32 else shifted)
    return np.array(powers[::-1], np.uint32)


@functools.lru_cache(maxsize=None)
def _byte_remainders() -> list[int]:
    """The usual table of a CRC: what each value of a byte adds to it."""
    remainders = list(range(256))
    for _ in range(8):
        remainders = [each >> 1 ^ (_REVERSED_POLYNOMIAL if each & 1 else 0) for each in remainders]
    return remainders
