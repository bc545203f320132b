import pytest

from provisioner.core.redact import redact


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("at https://me:p@ss@host/x, then", "at https://host/x, then"),
        ("git+https://token@host/r@v1", "git+https://host/r@v1"),
        ("git+ssh://git@host/r", "git+ssh://git@host/r"),
        ("https://host/t/abc-123/channel", "https://host/channel"),
        ("https://host/f.whl?X-Amz-Signature=abc&v=1", "https://host/f.whl?X-Amz-Signature=REDACTED&v=1"),
        ("name @ https://host/a@b.zip", "name @ https://host/a@b.zip"),
    ],
)
def test_redact(text, clean):
    assert redact(text) == clean
