"""A fuzzer cannot guess a CRC, so it may give a header and a table, and gets the right ones."""

import struct

import crc32c

_CRC_PLACE = b'"of the table"'


def recipe_for(header, table):
    return header.replace(b"%d" % crc32c.crc32c(table), _CRC_PLACE) + b"\n" + table


def forged(magic, recipe):
    header, _, table = recipe.partition(b"\n")
    header = header.replace(_CRC_PLACE, b"%d" % crc32c.crc32c(table))
    return struct.pack("<8sIII4x", magic, 1, len(header), crc32c.crc32c(header)) + header + table
