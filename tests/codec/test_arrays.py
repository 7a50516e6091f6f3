import numpy as np

from prefetchd.codec.arrays import BufferPool

BYTE, SIZE = np.dtype(np.uint8), 1 << 20


def address(array):
    return array.__array_interface__["data"][0]


def test_a_buffer_is_reused_only_when_its_last_view_is_gone():
    pool = BufferPool(8 * SIZE)
    first = pool.empty((2, SIZE // 2), BYTE)
    first.fill(7)
    place, view = address(first), memoryview(first[1, 5:][::2])
    del first
    second = pool.empty((SIZE,), BYTE)
    second.fill(0)
    assert set(view.tobytes()) == {7}
    del view
    third = pool.empty((SIZE,), BYTE)
    assert (address(third), third[0]) == (place, 7)


def test_idle_buffers_are_bounded():
    pool = BufferPool(2 * SIZE)
    arrays = [pool.empty((SIZE,), BYTE) for _ in range(5)]
    for number in range(5):
        arrays[number].fill(1)
    arrays.clear()
    # Fresh pages are zeros.
    assert sum(array[0] for array in [pool.empty((SIZE,), BYTE) for _ in range(5)]) == 2
