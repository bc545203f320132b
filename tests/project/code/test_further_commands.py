from provisioner.project.code.entries import find_entries
from provisioner.project.code.further_commands import further_commands


def chosen(root, *lines):
    for name in ("train.py", "score.py", "download.py"):
        (root / name).touch()
    (root / "README.md").write_text("```\n" + "".join(f"python {line}\n" for line in lines) + "```")
    found = further_commands(find_entries(root, [], {}), f"python {lines[0]}")
    return [each.command.removeprefix("python ") for each in found]


def test_the_command_that_differs_most_comes_first_and_training_before_the_rest(tmp_path):
    lines = [
        "train.py --algo a",
        "score.py --all --fast now",
        "train.py --algo b",
        "train.py --algo c --env e",
    ]
    assert chosen(tmp_path, *lines) == [lines[3], lines[2], lines[1]]


def test_other_numbers_placeholders_and_side_work_are_left_out(tmp_path):
    lines = ["train.py --lr 1", "train.py --lr 0.5", "train.py --data <DIR>", "download.py --all"]
    assert chosen(tmp_path, *lines) == []


def test_at_most_five_are_taken(tmp_path):
    assert len(chosen(tmp_path, *(f"train.py --algo {name}" for name in "abcdefgh"))) == 5
