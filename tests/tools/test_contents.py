import json

import pytest

from provisioner.core.errors import SourceUnavailable
from provisioner.tools.conda.contents import files_of
from tests.support.index import conda_package, serving

FILE = "noarch/tool-1-0.tar.bz2"


def test_the_files_of_a_package_in_a_folder_and_on_a_server(tmp_path):
    link = json.dumps({"noarch": {"type": "python", "entry_points": ["tool = tool:main"]}})
    conda_package(tmp_path / "a b", "tool", "1", {"site-packages/tool.py": "", "info/link.json": link})
    with serving(tmp_path / "a b") as url:
        for channel in (url, (tmp_path / "a b").as_uri()):
            assert {"site-packages/tool.py", "bin/tool"} <= set(files_of(f"{channel}/{FILE}"))


@pytest.mark.parametrize("content", [None, b"", b"<html>Log in</html>"])
def test_a_package_that_cannot_be_read_is_reported_without_the_login(tmp_path, content):
    (tmp_path / "noarch").mkdir()
    if content is not None:
        (tmp_path / FILE).write_bytes(content)
    with serving(tmp_path) as url, pytest.raises(SourceUnavailable, match="Cannot read") as raised:
        files_of(f"{url.replace('//', '//me:hunter2@')}/{FILE}")
    assert "hunter2" not in str(raised.value)
