"""`--save`: chooses the dependency files to edit, and edits them in memory."""

import os
from collections.abc import Sequence
from pathlib import Path

from provisioner.core import versions
from provisioner.core.errors import BadInput
from provisioner.core.findings import listed
from provisioner.core.redact import redact
from provisioner.project import file_editor
from provisioner.project.model import CondaRequirement, PipRequirement, Project
from provisioner.request import specs

_YAML = (".yml", ".yaml")
_REMEDY = "Edit it yourself and run `provision create`, or leave out --save."


class FileEdits:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.originals: dict[Path, bytes | None] = {}
        self.edited: dict[Path, bytes] = {}
        """Both are by real path. A file that did not exist has None."""

    @property
    def changes(self) -> dict[Path, bytes]:
        return {path: data for path, data in self.edited.items() if data != self.originals[path]}

    def add(self, text: str) -> None:
        if redact(text) != text:
            raise BadInput("A URL with a login would be saved in the project.", "Write it as ${TOKEN}.")
        added = specs.parse_with(text)
        is_conda = isinstance(added, specs.AddedConda)
        stated = [] if self.project.inferred else declared(self.project, added.name)
        alike = [each for each in stated if isinstance(each, CondaRequirement) == is_conda]
        if alike and not (added.specifier or added.url or added.extras):
            return  # A bare name does not free a pin.
        for other in (each for each in stated if each not in alike):
            self._edit(other.origin.file, added.name, None, conda=not is_conda)
        spec = text.strip().rpartition("::")[2] if is_conda else text.strip()
        for file in dict.fromkeys(each.origin.file for each in alike) or [self._main_file(conda=is_conda)]:
            self._edit(file, added.name, spec, conda=is_conda)

    def drop(self, name: str) -> None:
        for each in declared(self.project, name):
            self._edit(each.origin.file, name, None, conda=isinstance(each, CondaRequirement))

    def confirm(self, project: Project, added: Sequence[str], dropped: Sequence[str]) -> None:
        """`project` was read after the edits."""
        wrong = [name for name in added if not declared(project, name)]
        wrong += [name for name in dropped if declared(project, name)]
        if wrong:
            files = listed([path.name for path in self.originals]) or "The dependency file"
            raise BadInput(f"{files} has {listed(wrong)} in a form that --save cannot edit.", _REMEDY)

    def _main_file(self, *, conda: bool) -> str:
        project = self.project
        if conda:
            if file := next((file for file in project.files if file.endswith(_YAML)), None):
                return file
            raise BadInput(
                f"{project.root} has no environment.yml to save a conda package in.", "Leave out --save."
            )
        if project.inferred and project.installable:
            return "pyproject.toml"
        if project.inferred or not project.files:
            self._write_inferred()
            return "requirements.txt"
        stated: list[PipRequirement | CondaRequirement] = [*project.requirements, *project.conda]
        listing = [file for file in project.files if any(each.origin.file == file for each in stated)]
        return (listing or project.files)[0]

    def _write_inferred(self) -> None:
        """Once there is a dependency file, install lines and imports no longer count."""
        if self.project.conda or self.project.indexes:
            raise BadInput(f"{self.project.root} has no dependency file.", "Leave out --save.")
        if self.project.root / "requirements.txt" not in self.originals:
            for each in self.project.requirements:
                text = specs.pip_text(each) + (f" ; {each.marker}" if each.marker else "")
                self._edit("requirements.txt", each.known_as, text, conda=False)

    def _edit(self, file: str, name: str, spec: str | None, *, conda: bool) -> None:
        path = Path(os.path.realpath(self.project.root / file))
        try:
            if not path.is_relative_to(self.project.root):
                raise file_editor.NotEditable("lies outside the project")
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise file_editor.NotEditable("is read-only")
            original = self.originals.setdefault(path, path.read_bytes() if path.exists() else None)
            data = self.edited.get(path, original or b"")
            self.edited[path] = file_editor.edited(data, self._editor(file, conda=conda), name, spec)
        except file_editor.NotEditable as refusal:
            raise BadInput(f"--save cannot edit {file}, which {refusal}.", _REMEDY) from refusal

    def _editor(self, file: str, *, conda: bool) -> file_editor.Edit:
        if file.endswith(_YAML):
            return file_editor.in_conda_section if conda else file_editor.in_pip_section
        if file.endswith((".txt", ".in", ".pip")) and all(
            each.origin.file != file for each in self.project.conda
        ):
            return file_editor.in_requirements
        if editor := {"pyproject.toml": file_editor.in_pyproject, "Pipfile": file_editor.in_pipfile}.get(
            Path(file).name
        ):
            return editor
        raise file_editor.NotEditable(
            "is not a requirements file, environment.yml, pyproject.toml or Pipfile"
        )


def declared(project: Project, name: str) -> list[PipRequirement | CondaRequirement]:
    pip = [each for each in project.requirements if each.known_as == name]
    return [*pip, *(each for each in project.conda if versions.canonical(each.name) == name)]
