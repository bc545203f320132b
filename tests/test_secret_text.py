"""What counts as a secret, and how it is taken out of text."""

import pytest

from provisioner.core.redact import conceal, is_secret, redact, redact_document

TOKEN = "hf_" + "aB3" * 12


@pytest.mark.parametrize(
    "name",
    [
        "WANDB_API_KEY",
        "HF_TOKEN",
        "PGPASSWORD",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_ACCESS_KEY_ID",
        "OPENAI_KEY",
        "hf_token",
        "HF_TOKEN_WRITE",
        "GITHUB_PAT",
        "MYSQL_PWD",
        "SECRET_KEY_BASE",
        "KAGGLE_KEY_2",
    ],
)
def test_these_are_secrets_with_a_value_or_by_name_alone(name):
    assert is_secret(name, "abcd1234efgh") and is_secret(name) and is_secret(name, f"${{{name}}}")


@pytest.mark.parametrize(
    "setting",
    [
        "XLA_FLAGS=--xla_dump_to=x",
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=512",
        "MAX_TOKEN_LENGTH=512",
        "TOKEN_TYPE=bpe",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "HF_TOKEN_PATH=/data/token",
        "MONKEY=capuchin",
        "OLDPWD=/somewhere",
    ],
)
def test_these_are_not(setting):
    assert not is_secret(*setting.split("=", 1))
    assert conceal(setting) == setting


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("got s3cr3t/value!", "got ${MY_TOKEN}"),
        ("GET /x/s3cr3t%2Fvalue%21", "GET /x/${MY_TOKEN}"),
        (f"login('{TOKEN}')", "login('REDACTED')"),
        ("Authorization: Bearer abcdefgh.ijklmnop", "Authorization: Bearer REDACTED"),
        ("WANDB_API_KEY=0123456789abcdef python x.py", "WANDB_API_KEY=REDACTED python x.py"),
        ("x.py --api-key '0123456789' --steps 1", "x.py --api-key 'REDACTED' --steps 1"),
        ("x.py --token $HF_TOKEN --eos_token '</s>' --sort-key val_accuracy", None),
        ("hf_hub_download_with_a_long_name in sk-learn-contrib-lightning-extras", None),
    ],
)
def test_conceal(monkeypatch, text, clean):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t/value!")
    assert conceal(text) == (clean or text)


def test_a_password_that_is_also_a_word_spoils_no_path_or_requirement(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    document = {
        "prefix": "/envs/postgres",
        "origins": {"a @ https://me:pw@host/a.whl": 1},
        "detail": "postgres",
    }
    assert redact("postgresql") == "postgresql"
    assert redact_document(document) == {
        "prefix": "/envs/postgres",
        "origins": {"a @ https://host/a.whl": 1},
        "detail": "${DB_PASSWORD}",
    }
