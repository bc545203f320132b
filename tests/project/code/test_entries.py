import pytest

from provisioner.core.errors import BadInput
from provisioner.project.code.entries import find_entries, named_entry, run_of


def entries(root, files, packages=(), console=None):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return find_entries(root, packages, console or {})


@pytest.mark.parametrize(
    ("line", "kind", "target"),
    [
        ("    $ python train.py --lr 1", "script", "train.py"),
        ("Run `python3 ./train.py`, and wait.", "script", "train.py"),
        ("CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 4 \\\n  train.py", "script", "train.py"),
        ("accelerate launch --config_file a.yaml train.py", "script", "train.py"),
        ("uv run train.py", "script", "train.py"),
        ("python -m torch.distributed.launch train.py", "script", "train.py"),
        ("python -m tools.fit --x", "module", "tools.fit"),
        ("cd tools && python fit.py", "script", "tools/fit.py"),
        ("python fit.py", "script", "tools/fit.py"),
        ("bash scripts/go.sh 8", "script", "tools/fit.py"),
        ("./scripts/go.sh", "script", "tools/fit.py"),
    ],
)
def test_what_a_readme_runs(tmp_path, line, kind, target):
    files = {"train.py": "", "other.py": "", "tools/fit.py": "", "setup.py": ""}
    files["scripts/go.sh"] = "# python other.py\n$PYTHON tools/fit.py\nbash scripts/deeper.sh\n"
    files["scripts/deeper.sh"] = "python other.py\n"
    readme = (
        f"python setup.py develop\npython -m pip install x\npython ../outside.py\npython gone.py\n{line}\n"
    )
    assert [(e.kind, e.target) for e in entries(tmp_path, files | {"README.md": readme})] == [(kind, target)]


@pytest.mark.parametrize(
    ("readme", "command"),
    [
        ("$ A=1 python -u train.py --lr 1  # quick", "A=1 python -u train.py --lr 1"),
        ("torchrun --nproc_per_node 4 train.py", "torchrun --nproc_per_node 4 train.py"),
        ("uv run python -m train", "python -m train"),
        ("# `python run train.py`\npython train.py --fast", "python train.py --fast"),
        ("uv run train.py", "python train.py"),
        ("poetry run python train.py --n 1", "python train.py --n 1"),
        ("(demo) $ python train.py \\\n  --name 'a b' > log &", "python train.py --name 'a b'"),
        ("python train.py < input.txt", "python train.py < input.txt"),
        ("```\nexport A='x y'\nN=4\npython train.py -n $N\n```", "A='x y' python train.py -n 4"),
        ("```\nexport A=1\n```\nLater:\n```\npython train.py\n```", "python train.py"),
        ("PYTHONPATH=$PWD python train.py", "PYTHONPATH=$PWD python train.py"),
        ("python3.6 train.py", "python train.py"),
        ("cd tools && python -m fit", "cd tools && python -m fit"),
        ("python train.py <DIR>\npython train.py data", "python train.py data"),
        ("Usage: python train.py -i infile", None),
        ("CUDA_VISIBLE_DEVICES=3 python train.py", "python train.py"),
        ("python train.py --help", None),
        ("srun python train.py", None),
        ("```\n./train.py --fast\n```", "python ./train.py --fast"),
        ("```\nstreamlit run train.py\n```", None),
        ("python train.py [options]", None),
        ("python train.py --data <DIR>", None),
        ("python train.py --data <your data, unpacked> --fast", None),
        ("python train.py --data=$DATA", None),
        ("python train.py --data /path/to/data", None),
        ("python train.py runs/a2c_[id]/model.pt", None),
        ("python train.py --key YOUR_KEY", None),
        ("python train.py --data DATA_DIR", None),
        ("python train.py --model {small,large}", None),
        ("python train.py ...", None),
        ("python -m train.py", None),
        ("Simply run\npython train.py or see the notebook.", None),
        ("python train.py --out .", "python train.py --out ."),
        ("python train.py --size (1,2)", None),
        ("```\nexport DATA=/path/to/data\npython train.py\n```", None),
    ],
)
def test_only_a_command_that_can_be_pasted_is_kept(tmp_path, readme, command):
    (entry,) = entries(tmp_path, {"README.md": readme, "train.py": "", "tools/fit.py": ""})
    assert entry.command == command


def test_a_script_among_the_data_is_not_the_run(tmp_path):
    readme = "```\npython data/books/generate.py\npython go.py\n```"
    found = entries(tmp_path, {"README.md": readme, "data/books/generate.py": "", "go.py": ""})
    assert run_of(found).command == "python go.py"


def test_entries_keep_the_order_of_the_docs(tmp_path):
    readme = "```\npython b.py\nbash go.sh\npython -m tool\npython a.py\n```\n"
    files = dict.fromkeys(("a.py", "b.py", "c.py", "tool.py"), "") | {"go.sh": "LR=1\npython c.py --lr $LR"}
    found = entries(tmp_path, files | {"README.md": readme}, console={"t": "tool", "o": "other"})
    commands = [None, "python b.py", "python c.py --lr 1", "python -m tool", "python a.py"]
    assert [entry.command for entry in found] == commands


@pytest.mark.parametrize(
    "text",
    [
        "<!-- python b.py -->",
        "```\n# python b.py\n```",
        "Do not run `python b.py`.",
        "Never run python b.py yourself.",
        "See [the code](./b.py).",
        "The model is in `./b.py`.",
    ],
)
def test_what_a_readme_does_not_run(tmp_path, text):
    found = entries(tmp_path, {"README.md": f"python a.py\n\n{text}\n", "a.py": "", "b.py": ""})
    assert [entry.name for entry in found] == ["a.py"]


@pytest.mark.parametrize(
    ("readme", "path"),
    [
        ("export PYTHONPATH=$PWD:$PYTHONPATH\ncd tools\nPYTHONPATH=src python fit.py\n", ("tools/src", ".")),
        ('cd tools\nexport PYTHONPATH="../lib:${PYTHONPATH}"\npython fit.py\n', ("lib",)),
        ("cd tools\nexport PYTHONPATH=$PWD/lib\npython fit.py\n", ("tools/lib",)),
    ],
)
def test_a_command_keeps_its_folder_and_its_path(tmp_path, readme, path):
    (entry,) = entries(tmp_path, {"README.md": f"```\n{readme}```\n", "tools/fit.py": ""})
    assert (entry.folder, entry.path) == ("tools", path)


def test_code_blocks_give_their_unconditional_imports(tmp_path):
    readme = "```bash\nimport not_python\n```\nText.\n```python\nimport a  # b\nfrom c import (d,\n    e)\n"
    readme += "import what you need\nif x:\n    import f\ntrain()\n```\n"
    (entry,) = entries(tmp_path, {"README.md": readme})
    assert (entry.name, entry.target) == ("README.md:5", "import a\nfrom c import (d,\n    e)")


def test_a_package_is_its_own_entry_and_its_helpers_are_not(tmp_path):
    files = {f"{folder}/__init__.py": "" for folder in ("src/my_lib", "tools", "vendored_thing")} | {
        "x.py": ""
    }
    found = entries(tmp_path, files, [("my-lib", ".")], {"my": "my_lib.cli"})
    assert [(e.name, e.essential) for e in found] == [("my_lib", True), ("my_lib.cli", False)]


@pytest.mark.parametrize("home", ["mine", "src/mine"])
@pytest.mark.parametrize(
    ("readme", "inner"), [("", ["mine.fem.core", "mine.io"]), ("    python ex/a.py", [])]
)
def test_without_a_run_the_modules_that_the_examples_import_most(tmp_path, home, readme, inner):
    modules = ("__init__", "fem/core", "io", "rare", "tested", "inner")
    files = {f"{home}/{name}.py": "import mine.inner" for name in modules}
    files |= dict.fromkeys(("tests/a.py", "tests/b.py"), "import mine.tested")
    files["ex/a.py"] = "from mine.fem.core import Mesh\nfrom mine import io as files, helper"
    files["ex/b.py"] = "import mine.fem.core\nfrom mine import helper, io\nimport mine.gone"
    files["ex/c.py"] = "from mine.fem import core\nimport mine.rare\nimport mine.gone"
    found = entries(tmp_path, files | {"README.md": readme}, [("mine", ".")])
    assert [each.name for each in found if each.kind == "package"] == ["mine", *inner]


def test_with_nothing_else_the_scripts_in_the_root(tmp_path):
    found = entries(tmp_path, dict.fromkeys(("b.py", "a.py", "setup.py", "test_a.py", "deep/c.py"), ""))
    assert [entry.name for entry in found] == ["a.py", "b.py"]


def test_a_library_in_the_root_does_not_stand_for_the_scripts_that_import_it(tmp_path):
    files = {"utils.py": "", "node/train.py": "from utils import load", "node/fit.py": "import train_all"}
    assert [entry.name for entry in entries(tmp_path, files)] == ["node/train.py"]
    assert [entry.name for entry in entries(tmp_path, {"train_all.py": ""})] == ["train_all.py"]


def test_a_named_script_must_exist(tmp_path):
    assert named_entry(tmp_path, "a.b").kind == "package"
    with pytest.raises(BadInput, match="neither a script"):
        named_entry(tmp_path, "tarin.py")


def test_the_run_is_the_first_whole_command_that_trains_or_infers(tmp_path):
    readme = "```\npython download.py\npython score.py\npython train.py <DATA>\n"
    readme += "tool run fast\npython infer.py\n```"
    files = dict.fromkeys(("download.py", "score.py", "train.py", "infer.py"), "") | {"README.md": readme}
    assert run_of(entries(tmp_path, files)).command == "python infer.py"
    assert run_of(entries(tmp_path, files, console={"tool": "pkg.cli"})).command == "tool run fast"


def test_a_named_command_is_the_run_and_its_script_is_known(tmp_path):
    (tmp_path / "fit.py").touch()
    entry = named_entry(tmp_path, "A=1 python fit.py --data $HOME")
    assert (entry.target, entry.command) == ("fit.py", "A=1 python fit.py --data $HOME")


def test_a_main_script_counts_even_if_its_folder_is_a_package(tmp_path):
    main = "if __name__ == '__main__': pass"
    files = {
        "a/__init__.py": "",
        "a/main.py": main,
        "a/model.py": main,
        "a/train.py": f"from . import x\n{main}",
    }
    assert [entry.name for entry in entries(tmp_path, files)] == ["a", "a/main.py"]


@pytest.mark.parametrize(
    ("more", "command"),
    [
        ({}, "cd text && python train.py --small"),
        ({"README.md": "See text/.\n\n    python train.py"}, "python train.py"),
        ({"README.md": "Nothing is said of that folder."}, None),
        ({"text/requirements.txt": "six"}, None),
    ],
)
def test_a_readme_with_no_command_may_send_its_reader_to_a_subfolder(tmp_path, more, command):
    files = {
        "README.md": "Follow the instructions in `text`.",
        "text/README.md": "# Use\n\n``python train.py --small``",
        "text/train.py": "",
        "train.py": "",
    }
    run = run_of(entries(tmp_path, files | more))
    assert (run and run.command) == command


@pytest.mark.parametrize("script", ["export_onnx.py", "preproc.py", "make_train_data.py", "train_to_npy.py"])
def test_a_command_that_exports_a_model_or_makes_data_is_not_the_run(tmp_path, script):
    readme = f"```\npython {script}\npython fit.py\n```\n"
    found = entries(tmp_path, {"README.md": readme, script: "", "fit.py": ""})
    assert run_of(found).command == "python fit.py"


def test_the_folders_of_a_package_named_src_are_no_packages_of_their_own(tmp_path):
    files = dict.fromkeys(("src/__init__.py", "src/datasets/__init__.py"), "")
    assert [entry.name for entry in entries(tmp_path, files, [("model", ".")])] == ["src"]
