"""The fuzz targets' own checks, on seeded inputs."""

import random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuzz
from fuzz.mutate import mutated_json
from fuzz.targets import framing, parser
from fuzz.wire import Builder
from prefetchd import Fixed, Ragged, Raw
from prefetchd.codec import example as protobuf_route
from tests.support import decode, example, flipped, floats, ints, strings


@pytest.fixture(autouse=True)
def _every_check(monkeypatch):
    monkeypatch.setattr(fuzz, "thorough", True)


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_seeds_pass_their_target(name):
    target, rng = fuzz.target(name), random.Random(0)
    for seed in target.seeds(rng):
        target.check(seed)
        target.check(mutated_json(seed, rng) or seed[:-1])


@pytest.mark.parametrize("number", range(len(parser.MENU)))
@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.01, 0.05, 0.2]), st.integers(0, 7))
def test_unusual_layouts(number, seed, oddness, flags):
    builder = Builder(random.Random(seed), oddness)
    payloads = [builder.example(parser.MENU[number]) for _ in range(4)]
    parser.check(bytes([number, flags]) + parser.SEPARATOR.join(payloads))


@pytest.mark.parametrize("features", parser.MENU[10:], ids=range(len(parser.MENU) - 10))
def test_usual_records_with_shapes_from_the_data_decode_without_protobuf(features):
    builder = Builder(random.Random(0), 0)
    with mock.patch.object(protobuf_route, "parse_message", side_effect=AssertionError):
        assert not decode([builder.example(features) for _ in range(20)], features)[1]


@pytest.mark.parametrize("bits", [0x01, 0x08, 0x80])
def test_every_flipped_byte_of_a_record_whose_keys_are_expected(bits):
    usual = example(a=ints(300), b=floats(1.5), c=ints(-2), u=strings(b"xy"), v=ints(1, 2))
    for at in range(len(usual)):
        payloads = [usual, usual, flipped(usual, at, bits), usual]
        parser.check(bytes([0, parser.SPARE_BYTES]) + parser.SEPARATOR.join(payloads))


@given(st.integers(0, 255), st.lists(st.binary(min_size=1, max_size=30), max_size=6))
def test_framing(mode, chunks):
    framing.check(bytes([mode]) + framing.SEPARATOR.join(chunks))


def test_a_bad_huffman_table_that_isal_accepts_still_ends_in_an_error():
    recipe = (
        "e67cdd00003d00613ae5fdfefd0561a07161027f0010fdfdfe056100001e053ae5eee5fe"
        "fd7c20c97a06f53f06055129d5d4e67cdd00003d7e00de0500e5fefd76"
    )
    framing.check(bytes.fromhex(recipe))


def test_a_second_flip_that_mends_a_record_still_ends_in_an_error():
    framing.check(b"\x0d\x3a")


def test_long_keys_that_differ_only_in_the_middle():
    first, second = "k" * 10 + "a" + "k" * 10, "k" * 10 + "b" + "k" * 10
    rows = [example(**{"x": ints(0), key: ints(5)}) for key in (first, first, first, second)]
    features = dict.fromkeys(("x", first, second), Fixed("int64", default=-1))
    batch, _ = decode(rows, features)
    assert batch[first].tolist() == [5, 5, 5, -1]
    assert batch[second].tolist() == [-1, -1, -1, 5]


def test_untidy_but_usual_records_never_reach_protobuf():
    rng = random.Random(0)
    rows = []
    for number in range(50):
        named = {
            f"unwanted_{n}": rng.choice([ints(n), floats(n), strings(b"")]) for n in range(200)
        }
        named |= {"id": ints(number), "tags": strings(*[b"t"] * (number % 3))}
        named |= {"tokens": ints(*range(number * 9)), "pixels": strings(bytes(300))}
        rows.append(example(**dict(rng.sample(list(named.items()), len(named)))))
    features = {
        "id": Fixed("int32"),
        "tags": Ragged("bytes"),
        "tokens": Ragged("int64"),
        "pixels": Raw("uint8", 300),
    }
    with mock.patch.object(protobuf_route, "parse_message", side_effect=AssertionError):
        assert decode(rows, features)[0]["id"].tolist() == list(range(50))
