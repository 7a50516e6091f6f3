"""`Steps` as a source: its order, damage, memory, and the other ways to read it."""

import os
import pickle
import weakref

import numpy as np
import pytest

from prefetchd import (
    TFDS,
    DataError,
    Files,
    Fixed,
    Loader,
    Mix,
    Packed,
    RandomAccess,
    Slices,
    Steps,
    Subset,
    Window,
    read_columns,
)
from prefetchd.codec.episodes import locating
from prefetchd.order.spans import Span
from prefetchd.pipeline.budget import memory
from prefetchd.storage.sources.opening import open_source
from prefetchd.storage.tfrecord.reader import ReadOptions
from tests import tfds
from tests.episodes import STEP_IDS, WINDOWS, check_windows, episode, ids_in, write_episodes
from tests.pipeline.helpers import batches, flat, ids_of, with_states
from tests.support import example, flipped, framed, ints, offsets_of, strings, write_file


@pytest.mark.parametrize(
    ("shuffle", "expected"),
    [
        (True, [0, 3001, 1, 3003, 3002, 2000, 2]),
        ("global", [2001, 2000, 3001, 5004, 5002, 0, 5003]),
    ],
)
def test_the_order_is_pinned(tmp_path, shuffle, expected):
    paths, _ = write_episodes(tmp_path, [[3, 0, 2], [], [4], [1, 5]])
    options = {"shuffle": shuffle, "shuffle_buffer": 4, "seed": 1, "rank": 1, "world_size": 2}
    found, states = with_states(Steps(paths), 4, features=STEP_IDS, **options)
    assert flat(found) == expected
    assert states[0]["data"].startswith("15 steps (c424d81329158851) of 4 files")


def test_the_default_buffer_is_32_mib_of_episodes_counted_in_steps(tmp_path):
    payload = episode(0, 50, padding=strings(bytes(500_000)))
    path = write_file(tmp_path / "a.tfrecord", [payload] * 2)
    for size, expected in ((8, (32 << 20) // (len(payload) // 50 + 80)), (1000, 5000)):
        with Loader(Steps(path), size, features=STEP_IDS, shuffle=True) as loader:
            assert loader.state_dict()["window"] == expected


def test_a_state_of_other_steps_is_refused(tmp_path):
    paths, _ = write_episodes(tmp_path, [[3, 4]])
    state = with_states(Steps(paths), 2, features=STEP_IDS)[1][1]
    with pytest.raises(ValueError, match="7 steps"):
        batches(Steps(paths, "steps/id"), 2, state, features=STEP_IDS)


def test_sources_that_have_no_episodes_are_refused(tmp_path):
    slices, steps = Slices({"id": [1]}), Steps("a")
    for source in (slices, Subset(slices, [0]), Files(["a"]), Mix(["a"], [1]), steps):
        with pytest.raises(TypeError, match="must be TFRecord files, a TFDS, or a Subset"):
            Steps(source)
    paths, _ = write_episodes(tmp_path, [[3]])
    with pytest.raises(DataError, match="did you mean 'steps/is_first'"):
        read_columns(Steps(paths, "steps/first"))
    with pytest.raises(TypeError, match="both Steps and Packed"):
        read_columns(Mix([Steps(paths), Packed(paths, "steps/id", 2)], [1, 1]))


def test_tfds_gives_a_window_for_each_leaf_of_its_steps(tmp_path, path_kind):
    tfds.write_episodes(tmp_path / "1.0.0")
    with Loader(Steps(TFDS(tmp_path, "train[1:4]")), 10) as loader:
        [batch] = loader
        assert loader.features["steps/action"] == Window(Fixed("float32", (7,)))
    episodes = [tfds.episode(*numbered) for numbered in ((1, 1), (2, 5), (3, 4))]
    assert batch.keys() == episodes[0].keys()
    assert batch.pop("episode_metadata/id").tolist() == [1] + [2] * 5 + [3] * 4
    for name, values in batch.items():
        assert np.array_equal(values, np.concatenate([each[name] for each in episodes])), name


def test_random_access(tmp_path, path_kind):
    paths, ids = write_episodes(tmp_path, [[3, 0, 2], [4]])
    steps = pickle.loads(pickle.dumps(RandomAccess(Steps(paths), features=WINDOWS)))
    items = steps.__getitems__([8, 0, 4, 4, -5])
    batch = {name: np.array([item[name] for item in items]) for name in items[0]}
    check_windows(batch)
    assert (len(steps), batch["id"].tolist()) == (9, [3003, 0, 2001, 2001, 2001])


def test_a_mix_may_have_plain_records_and_its_own_keys(tmp_path, path_kind):
    paths, _ = write_episodes(tmp_path, [[2]])
    plain = write_file(tmp_path / "plain" / "a.tfrecord", [example(size=ints(7))])
    mix = Mix([Steps(paths), plain], [2, 1], keys=[{}, {"length": "size"}])
    assert sorted(read_columns(mix, {"length": Fixed("int64")})["length"]) == [2, 2, 7]
    mix = Mix([Steps(paths), Steps(paths)], [1, 1], keys=[{}, {"id": "steps/text"}])
    with pytest.raises(DataError, match="feature 'steps/text': step 0: it holds bytes"):
        read_columns(mix, STEP_IDS)


EPISODES = [episode(number, length) for number, length in enumerate([5, 30, 4, 6])]
SOUND = ids_in(0, 5) + ids_in(2, 4) + ids_in(3, 6)


def replace_unnoticed(path, data):
    """As when a disk decays."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("when", ["before", "after", "another length"])
def test_a_damaged_episode_is_one_skip_in_every_epoch(tmp_path, shuffle, when):
    # A file is known by its ends, so these keep the damage away from them.
    edge = episode(9, 0, padding=strings(bytes(70_000)))
    payloads = [edge, *EPISODES, edge]
    path = write_file(tmp_path / "a.tfrecord", payloads)
    sound = path.read_bytes()
    damaged, cause = flipped(sound, offsets_of(payloads)[2] + 50), "CRC"
    if when == "another length":
        payloads[2] = payloads[2].replace(b"\x01" + bytes(29), b"\x81" + bytes(29), 1)
        damaged, cause = framed(*payloads), "length was 30 when it was counted, and is now 29"
    options = {"features": WINDOWS, "shuffle": shuffle, "shuffle_buffer": 10, "epochs": 2}

    def read(**more):
        path.write_bytes(damaged if when == "before" else sound)
        with Loader(Steps(path), 4, **options, **more) as loader:
            replace_unnoticed(path, damaged)
            return list(loader), [fault.record for fault in loader.skipped]

    with pytest.raises(DataError, match=f"a.tfrecord, record 2, .*{cause}"):
        read()
    found, skipped = read(max_skipped=1, remainder="pad")
    for batch in found:
        check_windows(batch)
    assert sorted(flat(map(ids_of, found))) == sorted(2 * SOUND) and skipped == [2, 2]
    assert len(found) == 2 * (4 if when == "before" else 12)
    ranks = [read(max_skipped=1, rank=rank, world_size=2)[0] for rank in (0, 1)]
    assert len(ranks[0]) == len(ranks[1])
    assert sorted(flat(map(ids_of, flat(ranks)))) == sorted(2 * SOUND)


@pytest.mark.parametrize("remainder", ["keep", "drop"])
def test_records_with_no_rows_are_reported_wherever_they_lie(tmp_path, remainder):
    files = [[b"\xff"], [b"\xff", EPISODES[0], example(), EPISODES[2], b"\xff"], [example()]]
    paths = [write_file(tmp_path / f"{n}.tfrecord", each) for n, each in enumerate(files)]
    with Loader(Steps(paths), 4, features=STEP_IDS, max_skipped=5, remainder=remainder) as loader:
        assert flat(map(ids_of, loader)) == SOUND[: 9 if remainder == "keep" else 8]
        names = [(os.path.basename(fault.path)[0], fault.record) for fault in loader.skipped]
    assert names == [("0", 0), ("1", 0), ("1", 2), ("1", 4), ("2", 0)]
    with pytest.raises(DataError, match="not an Example"):
        read_columns(Steps(paths[0]), STEP_IDS)


def test_an_error_comes_after_the_batches_before_it(tmp_path):
    path = write_file(tmp_path / "a.tfrecord", [EPISODES[2], b"\xff", EPISODES[3]])
    iterator = iter(Loader(Steps(path), 2, features=STEP_IDS))
    assert ids_of(next(iterator)) + ids_of(next(iterator)) == ids_in(2, 4)
    with pytest.raises(DataError, match="record 1"):
        next(iterator)


def test_random_access_warns_of_records_with_no_rows_and_gives_every_sound_one(tmp_path, caplog):
    path = write_file(tmp_path / "a.tfrecord", [EPISODES[2], b"\xff", EPISODES[3], b"\xff"])
    steps = RandomAccess(Subset(Steps(path), "2:"), features=STEP_IDS)
    assert [item["id"] for item in steps] == (ids_in(2, 4) + ids_in(3, 6))[2:]
    [warning] = caplog.messages
    assert "2 in all" in warning and "a.tfrecord, record 1" in warning
    rows = RandomAccess(Packed(path, "steps/id", 5))
    assert flat(row["steps/id"].tolist() for row in rows) == ids_in(2, 4) + ids_in(3, 6)


def test_random_access_raises_only_for_the_rows_of_a_record_that_decays(tmp_path):
    path = write_file(tmp_path / "a.tfrecord", EPISODES)
    steps = RandomAccess(Steps(path), features=STEP_IDS)
    rows = RandomAccess(Packed(path, "steps/id", 5))
    replace_unnoticed(path, flipped(path.read_bytes(), offsets_of(EPISODES)[1] + 50))
    assert (steps[4]["id"], steps[35]["id"], rows[7]["steps/id"][0]) == (4, 2000, 2000)
    for data, number in ((steps, 5), (steps, 34), (rows, 1)):
        with pytest.raises(DataError, match=r"record 1.*CRC"):
            data[number]


def test_a_misfit_step_costs_only_the_rows_that_read_it(tmp_path, path_kind):
    path = write_file(tmp_path / "a.tfrecord", [episode(0, 6, small=ints(1, 1, 999, 1, 1, 1))])
    features = {**STEP_IDS, "small": Window(Fixed("uint8"), [0, 1])}
    with Loader(Steps(path), 2, features=features, max_skipped=1) as loader:
        assert list(map(ids_of, loader)) == [[0], [3], [4, 5]]
        assert [fault.cause for fault in loader.skipped] == [
            "step 2: the value 999 does not fit uint8"
        ]


@pytest.fixture
def heavy(tmp_path):
    """24 episodes of 50 steps, with two cameras whose frames have 2,000 bytes."""
    frames = strings(*(bytes([step]) * 2000 for step in range(50)))
    episodes = [episode(number, 50, one=frames, other=frames) for number in range(24)]
    return Steps(write_file(tmp_path / "a.tfrecord", episodes))


def test_rows_hold_and_count_the_frames_that_they_need_once(heavy):
    opened = open_source(heavy, "auto", None)
    history = Window(Fixed("bytes"), range(-7, 1), key="one")
    opened.provide({"history": history, "goal": Window(Fixed("bytes"), 50, key="one")})
    reader = opened.read_span(Span(0), ReadOptions(8 << 20), 0)
    while not len(rows := reader.read()):
        pass
    assert len(rows) == 1200 and 2000 < rows.nbytes / 1200 < 2300
    opened.prepare_numbers()
    assert 9 * 2000 < opened.read_numbers(np.array([20]), ReadOptions().allocator).nbytes < 25_000


def test_a_large_window_is_let_go_before_the_next_is_read(heavy, monkeypatch):
    copies, peaks, kept = [], [], locating.kept

    def watched(found):
        cells, nbytes = kept(found)
        copies.append((weakref.ref(cells[0].buffers[0]), nbytes))
        peaks.append(sum(size for alive, size in copies if alive() is not None))
        return cells, nbytes

    monkeypatch.setattr(locating, "kept", watched)
    monkeypatch.setattr(memory, "_USUAL_BLOCK", 16 << 10)
    features = {**WINDOWS, "one": Window(Fixed("bytes"), [-1, 0])}
    options = {"features": features, "shuffle": True, "shuffle_buffer": 500, "strategy": "serial"}
    expected, two_windows = batches(heavy, 4, **options), max(peaks)
    peaks.clear()
    monkeypatch.setattr(memory, "_LEAST_DETACHED_WINDOW", 0)
    found = list(Loader(heavy, 4, **options))
    assert list(map(ids_of, found)) == expected and max(peaks) < 0.7 * two_windows
    for batch in found:
        check_windows(batch)
        assert [frames[1][0] for frames in batch["one"]] == (batch["id"] % 1000).tolist()


def test_a_large_window_of_whole_records_is_still_read_ahead(heavy, monkeypatch):
    asked = []
    monkeypatch.setattr(memory.MemoryBudget, "rows_to_detach", lambda *args: asked.append(args))
    options = {"features": {"length": Fixed("int64")}, "shuffle": True, "shuffle_buffer": 10}
    assert list(Loader(heavy.source, 4, **options)) and not asked
    assert next(iter(Loader(heavy, 4, **options))) and asked
