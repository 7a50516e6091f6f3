import pytest

from prefetchd import DataError, pack, read_classes
from tests.commands import files_in
from tests.pictures import write_pets
from tests.storage.remote.conftest import bucket, folder, gs, home, s3, server  # noqa: F401


def test_a_bucket_gives_what_a_disk_gives(bucket, folder, tmp_path):  # noqa: F811
    pets = write_pets(folder / "pets", 6)
    (pets / "cat/0.jpg").rename(pets / "cat/ä b#1%20?.JPG")
    pack(pets, tmp_path / "disk/train", size=8, shard_bytes=6000)
    pack(f"{bucket}/pets/", f"{bucket}/out/train", shard_bytes=3000)
    with pytest.raises(FileExistsError):
        pack(f"{bucket}/pets", f"{bucket}/out/train")
    options = {"size": 8, "shard_bytes": 6000, "classes": f"{bucket}/out/train"}
    result = pack(f"{bucket}/pets", f"{bucket}/out/train", overwrite=True, **options)
    assert read_classes(result.paths) == ["cat", "dog"]
    (pets / "dog/bad.jpg").touch()
    with pytest.raises(DataError, match=f"{bucket}/pets/dog/bad.jpg"):
        pack(f"{bucket}/pets", f"{bucket}/out/other")
    assert files_in(folder / "out") == files_in(tmp_path / "disk")
