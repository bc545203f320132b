from provisioner.resolve.wheel_pythons import python_of_wheels

PYTHONS = ["3.7", "3.8", "3.9", "3.10"]
FILES = {
    "old": [
        "old-1.0.tar.gz",
        "old-1.0.0-cp37-cp37m-manylinux1_x86_64.whl",
        "old-1.0.0-cp38-cp38-manylinux1_x86_64.whl",
        "old-1.0.0-cp39-cp39-win_amd64.whl",
        "old-2.0-cp310-cp310-manylinux1_x86_64.whl",
    ],
    "pure": ["pure-1.0-cp37-cp37m-manylinux1_x86_64.whl", "pure-1.0-py3-none-any.whl"],
    "stable": ["stable-1.0-cp37-abi3-manylinux1_x86_64.whl"],
    "source": ["source-1.0.tar.gz"],
}
PINS = dict.fromkeys(FILES, "1.0")


def test_the_preference_is_for_the_pythons_that_have_wheels():
    preference = python_of_wheels(PINS, FILES, PYTHONS, "3.10", "x86_64")
    assert (preference.specifier, preference.firm, str(preference.origin)) == (
        ">=3.7,<3.9",
        False,
        "the wheels of old 1.0",
    )


def test_no_wish_where_no_other_python_is_better():
    assert python_of_wheels(PINS, FILES, PYTHONS, "3.8", "x86_64") is None
    assert python_of_wheels(PINS, FILES, PYTHONS[2:], "3.10", "x86_64") is None
    assert python_of_wheels(PINS, FILES, PYTHONS, "3.10", "aarch64") is None
