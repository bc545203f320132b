from provisioner.resolve.wheel_pythons import next_with_wheel, python_of_wheels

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


def test_a_stable_abi_wheel_suits_only_its_own_python_and_later_ones():
    files = ["a-2.0-cp311-abi3-manylinux_2_28_x86_64.whl", "a-3.0-cp39-abi3-manylinux2014_x86_64.whl"]
    assert next_with_wheel(files, "1.0", "3.9", "x86_64") == ("3.0", files[1])
    assert next_with_wheel(files, "1.0", "3.12", "x86_64") == ("2.0", files[0])
    preference = python_of_wheels({"a": "2.0"}, {"a": files}, ["3.9", "3.10", "3.11"], "3.9", "x86_64")
    assert preference.specifier == "==3.11.*"


def test_a_wheel_for_python_2_or_for_free_threading_is_not_offered():
    files = ["a-2.0-py2-none-any.whl", "a-3.0-cp313-cp313t-manylinux2014_x86_64.whl"]
    assert next_with_wheel(files, "1.0", "3.13", "x86_64") is None
