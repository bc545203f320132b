"""Checks the code that running did not reach against the environment. Its findings are never errors."""

import shutil
from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.project.code.imports import STDLIB
from provisioner.project.code.uses import Use
from provisioner.sandbox.sandbox import Sandbox
from provisioner.verify.probe_process import Interpreter, probe
from provisioner.verify.start.failure_reader import FailureReader
from provisioner.verify.start.undeclared import worth_adding

READING = Test("reading")
_OF_IMPORTS = (Kind.MISSING_NAME, Kind.MISSING_LIBRARY, Kind.RAISED)
_SHELL_WORDS = ("cd", "export", "source", "exit", "set", "for", "if", "pause", "cls")


class CodeCheck(Struct, frozen=True):
    interpreter: Interpreter
    variables: Mapping[str, str]
    reader: FailureReader
    sandbox: Sandbox
    found: Container[str]
    """Modules that the project is known to find."""

    def failures(self, uses: Sequence[Use]) -> list[Failure]:
        return [*self.missing_modules(uses), *self._missing_programs(uses), *self._missing_names(uses)]

    def missing_modules(self, uses: Sequence[Use]) -> list[Failure]:
        """An import under a condition is often optional, so only the certain ones count."""
        wanted = [use for use in uses if use.kind == "import" and use.certain]
        wanted += self._of_calls(uses, self.reader.catalog.starting.imported_by_calls)
        imports = {use.text.partition(".")[0]: use for use in reversed(wanted)}
        unknown = [
            top
            for top in reversed(imports)
            if top not in STDLIB and top not in self.found
            if not self.reader.owner(top) and not self.reader.is_own_module(top)
        ]
        answer = probe(self.interpreter, [("find", {"modules": unknown})])[0] if unknown else {}
        return [
            _found(Kind.MISSING_MODULE, imports[top].text, f"No module named '{top}'", imports[top])
            for top in answer.get("missing", ())
        ]

    def _of_calls(self, uses: Sequence[Use], table: Mapping[str, Mapping[str, str]]) -> Iterator[Use]:
        """What calls such as `to_excel` need. The method's name is all that is known of them."""
        for owner, needs in table.items():
            calls = (use for use in uses if use.kind == "method" and use.text in needs)
            yield from (replace(use, text=needs[use.text]) for use in calls if self.reader.owner(owner))

    def _missing_programs(self, uses: Sequence[Use]) -> Iterator[Failure]:
        path = self.interpreter.environ.get("PATH")
        wanted = [use for use in uses if use.kind == "program"]
        wanted += self._of_calls(uses, self.reader.catalog.starting.started_by_calls)
        for use in (use for use in wanted if not shutil.which(use.text, path=path)):
            if use.text not in self.sandbox.rules.refused_programs and use.text not in _SHELL_WORDS:
                yield _found(Kind.MISSING_PROGRAM, use.text, f"There is no program {use.text}", use)

    def _missing_names(self, uses: Sequence[Use]) -> Iterator[Failure]:
        def owner(use: Use) -> str | None:
            return self.reader.owner(use.text.partition("(")[0])

        named = [use for use in uses if use.kind == "name" and "." in use.text and owner(use)]
        steps = [("look_up", {"use": use.text}) for use in named]
        answers = probe(self.interpreter, steps, variables=self.variables, sandbox=self.sandbox)
        seen = set()
        for use, answer in zip(named, answers, strict=True):
            if "error" in answer and use.certain:
                # A package's submodule may import what the package does not require, or fail by itself.
                raised, dotted = self.reader.of_probe(READING, answer), use.text.partition("(")[0]
                if raised.kind is Kind.MISSING_MODULE and raised.name not in seen:
                    seen.add(raised.name)
                    said = f"No module named '{raised.name}', which {dotted} needs"
                    yield replace(_found(raised.kind, raised.name, said, use), extras=raised.extras)
                elif self._is_drift(raised) and raised.symptom not in seen:
                    seen.add(raised.symptom)
                    said = f"Importing {dotted} gives {raised.message} ({use.file}:{use.line})"
                    yield replace(raised, message=said, stage=Stage.START, latent=True)
            elif use.certain and "lacks" in answer:
                wanted = [
                    replace(use, kind="import", text=each) for each in answer["lacks"] if each not in seen
                ]
                seen.update(answer["lacks"])
                yield from self.missing_modules(
                    list(worth_adding(wanted, self.reader.owner, self.reader.catalog))
                )
            elif (name := answer.get("missing")) and name not in seen:
                seen.add(name)
                module, _, last = name.partition("(")[0].rpartition(".")
                said = (
                    f"{module}.{last}() {answer['why']}" if "why" in answer else f"{module} has no `{last}`"
                )
                yield _found(Kind.MISSING_NAME, name, said, use, str(owner(use)))

    def _is_drift(self, raised: Failure) -> bool:
        """A module may also fail to import for want of a GPU, a display or the network."""
        signs = (sign for each in self.reader.catalog.starting.needs.values() for sign in each)
        return raised.kind in _OF_IMPORTS and not any(sign in raised.message for sign in signs)


def _found(kind: Kind, name: str, said: str, use: Use, *packages: str) -> Failure:
    message = f"{said} ({use.file}:{use.line})"
    return Failure(
        kind,
        message,
        Stage.START,
        packages=packages,
        test=READING,
        name=name,
        latent=True,
        conditional=not use.certain,
    )
