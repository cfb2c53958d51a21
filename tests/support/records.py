"""Writers of the record formats, which share nothing with the readers. The checksums are Google's library's."""

import struct

import google_crc32c

CRC_MASK_DELTA = 0xA282EAD8
RECORDIO_MAGIC = 0xCED7230A
WHOLE, FIRST, MIDDLE, LAST = range(4)  # what a RecordIO part is, in the top three bits of its length


def masked_crc(data):
    """The checksum of some bytes, as TFRecord stores it."""
    crc = google_crc32c.value(data)
    rotated = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated + CRC_MASK_DELTA) & 0xFFFFFFFF)


def tfrecord(payload, length=None):
    """One TFRecord record. With `length`, its header claims that length in place of the true one."""
    header = struct.pack("<Q", len(payload) if length is None else length)
    return header + masked_crc(header) + payload + masked_crc(payload)


def recordio(*parts):
    """One RecordIO record, in these parts."""
    kinds = [WHOLE] if len(parts) == 1 else [FIRST, *[MIDDLE] * (len(parts) - 2), LAST]
    pieces = []
    for kind, part in zip(kinds, parts, strict=True):
        header = struct.pack("<II", RECORDIO_MAGIC, kind << 29 | len(part))
        padding = bytes(-len(part) % 4)
        pieces += [header, part, padding]
    return b"".join(pieces)


def flipped(data, index, bits=0x01):
    """The data, with some bits of one byte inverted."""
    return data[:index] + bytes([data[index] ^ bits]) + data[index:][1:]
