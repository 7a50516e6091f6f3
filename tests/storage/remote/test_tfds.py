"""TFDS data sets in buckets and on web servers."""

import pickle

import pytest

from prefetchd import TFDS, Loader, RandomAccess, verify
from tests.tfds import PETS, pet_image, write_pets


def ids(source, **options):
    with Loader(source, 8, **options) as loader:
        return [n for batch in loader for n in batch["id"].tolist()]


def test_a_data_set_is_found_and_sliced(site, folder, server):
    write_pets(folder / "pets/small/1.9.0", [1], [1], first=100)
    write_pets(folder / "pets/small/1.10.0")
    write_pets(folder / "pets/large/2.0.0", [1], [1], first=200)
    (folder / "pets/.config").mkdir()
    (folder / "pets/.config/metadata.json").write_text('{"default_config_name": "small"}')
    source = TFDS("pets", "train[20:30]+test", data_dir=site)
    assert (source.splits, source.classes) == ({"train": 50, "test": 10}, {"label": PETS})
    assert ids(source) == [*range(20, 30), *range(50, 60)]
    assert not server.fetched("00000-of-00004") and not server.fetched("00003-of-00004")
    assert pickle.loads(pickle.dumps(RandomAccess(source)))[0]["image"].tolist() == (
        pet_image(20).tolist()
    )
    assert ids(TFDS(f"{site}/pets/large", "all")) == [200, 201]
    found = verify(f"{site}/pets")
    assert (found.ok, found.records, found.tfds.name) == (True, 60, "pets:1.10.0")


def test_a_server_that_lists_nothing_needs_the_version(web, folder, server):
    write_pets(folder / "pets/1.0.0", [1] * 40)
    server.lists = False
    assert ids(TFDS("pets:1.0.0", "train", data_dir=web)) == list(range(40))
    with pytest.raises(FileNotFoundError, match="No prepared TFDS data set"):
        ids(TFDS("pets", "train", data_dir=web))


def test_the_loaders_storage_options_reach_the_metadata(folder, server):
    write_pets(folder / "1.0.0", [1] * 40)
    options = {"endpoint": server.url, "access_key_id": "dummy", "secret_access_key": "dummy"}
    assert ids(TFDS("s3://bucket", "train"), storage_options=options) == list(range(40))
    assert TFDS("s3://bucket", "train", storage_options=options).splits["train"] == 40
