import itertools

import numpy as np
import pytest

from prefetchd import Fixed, Ragged
from prefetchd.codec.arrays import BufferPool
from prefetchd.codec.packed_rows import RowPacker
from prefetchd.codec.specs import Padded
from prefetchd.native import ext
from tests.support import decode, example, floats, in_block, ints, strings

FEATURES = {"a": Ragged("int64"), "b": Ragged("float32"), "c": Ragged("bytes")}


@pytest.mark.parametrize("seed", range(10))
def test_any_piece_of_any_kind_of_list_reaches_its_row(path_kind, seed):
    rng, length = np.random.default_rng(seed), 700
    lengths = rng.choice([0, 1, 2, 33, 300, 1500], 6)
    # Varints of every size, or all of one size.
    values = [rng.integers(-(2**63), 2**63, n) >> rng.integers(seed * 6, 64, n) for n in lengths]
    payloads = [
        example(a=ints(*v), b=floats(*(x % 99 for x in v)), c=strings(*(b"%d" % x for x in v)))
        for v in map(np.ndarray.tolist, values)
    ]
    table = []
    for record in rng.integers(0, len(lengths), 24):
        first = rng.integers(0, lengths[record] + 1)
        table.append((record, first, min(rng.choice([1, 40, 350]), lengths[record] - first)))
    table[:12] = sorted(table[:12])
    edges = np.arange(0, 25, 2)

    rows, faults = RowPacker(FEATURES, "a", length).pack(
        in_block(payloads), np.array(table), edges, lambda _: {}, BufferPool()
    )
    whole = {name: Fixed(spec.dtype, (length,)) for name, spec in FEATURES.items()}
    batch, misfits = decode(list(rows.payloads()), whole | {"positions": Padded("int64")})
    assert not faults and not misfits
    for row, (start, stop) in enumerate(itertools.pairwise(edges)):
        real = [x for r, at, n in table[start:stop] for x in values[r][at : at + n].tolist()]
        gap = length - len(real)
        assert batch["a"][row].tolist() == real + [0] * gap
        assert batch["b"][row].tolist() == [x % 99 for x in real] + [0] * gap
        assert batch["c"][row].tolist() == [b"%d" % x for x in real] + [b""] * gap
        assert (batch["positions"][row] // 2).sum() == length


CELL = np.array([[0, 0, 3, 3, 3]])


@pytest.mark.parametrize("piece", [(1, 0, 1), (0, -1, 1), (0, 2, 2), (0, 0, -1), (0, 2**63 - 1, 1)])
def test_the_c_refuses_a_piece_outside_its_record(piece):
    ext.cut([b"abc"], CELL, np.array([[0, 1, 2]]), np.empty_like(CELL))
    with pytest.raises(ValueError, match="inconsistent"):
        ext.cut([b"abc"], CELL, np.array([piece]), np.empty_like(CELL))


@pytest.mark.parametrize(
    "wrong",
    [
        {"edges": [0, 2]},
        {"edges": [1, 0]},
        {"edges": [0]},
        {"length": 2},
        {"room": 40},
        {"kind": 4},
    ],
)
def test_the_c_refuses_rows_that_do_not_fit(wrong):
    def pack(edges=(0, 1), length=4, room=41, kind=3):
        out, refs, pieces = bytearray(room), np.empty(4, np.int64), np.array([[0, 0, 3]])
        ext.pack_rows([b"abc"], ((b"a", kind),), [CELL], pieces, np.array(edges), length, out, refs)

    pack()
    with pytest.raises(ValueError, match="inconsistent"):
        pack(**wrong)


@pytest.mark.parametrize("length", [-1, 11])
def test_the_c_refuses_a_length_that_no_row_holds(length):
    with pytest.raises(ValueError, match="inconsistent length"):
        ext.arrange(np.array([length]), 10, 100, np.empty(1, np.int64))
