from prefetchd import pack
from tests.docs.runner import run_page
from tests.pictures import write_pets


def test_the_page_about_the_tools_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pets(tmp_path / "pets", 5)
    pack("pets", "data/train")
    variables = run_page("tools.md")
    assert variables["result"].images == variables["made"].records == 10
    assert (tmp_path / "sheet.png").exists()
