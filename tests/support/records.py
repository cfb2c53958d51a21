"""Writers of the record formats, which share nothing with the readers. The checksums are Google's library's."""

import struct

import google_crc32c


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


def tfrecord(payload, length=None):
    header = struct.pack("<Q", len(payload) if length is None else length)
    return header + masked_crc(header) + payload + masked_crc(payload)


def recordio(*parts):
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(
        struct.pack("<II", 0xCED7230A, flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def flipped(data, index, bits=0x01):
    return data[:index] + bytes([data[index] ^ bits]) + data[index:][1:]
