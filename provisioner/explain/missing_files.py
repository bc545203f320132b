"""Clues from the name of a missing library, which shows the release that was wanted.

The rest of the log may show which release is installed instead.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import Library, matches
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.explain.clues import Clue
from provisioner.explain.host import same_release, toolkits_of
from provisioner.explain.notes import Notes
from provisioner.explain.stack import uses_toolkit
from provisioner.explain.text import Quote
from provisioner.stack.model import Stack

_DLL = re.compile(r"(?P<stem>\D+)64_(?P<major>1?\d)(?P<minor>\d?)")


def missing_file_clues(notes: Notes, stack: Stack, catalog: Catalog) -> Iterator[Clue]:
    for hit in notes.hits.get("library-not-found", ()):
        (file,) = hit.values.values()
        soname = _as_soname(file)
        name, number = _library_of(soname, catalog), soname.partition(".so.")[2]
        if not name or name == "cupti":
            continue
        clues = [Clue(Cause.LIBRARY_MISSING, 80, f"{file} was not found.", library=name)]
        if number and name == "cudnn":
            clues += _other_cudnn(file, number, notes, stack)
        elif number:
            clues += _other_cuda(file, name, number, notes, stack, catalog)
        nonfatal = file in notes.facts["skipped"]
        yield from (replace(clue, quotes=(hit.quote, *clue.quotes), nonfatal=nonfatal) for clue in clues)


def _as_soname(file: str) -> str:
    """Windows has the same numbers without their dot: cudart64_101.dll is libcudart.so.10.1."""
    if not (dll := _DLL.match(file)):
        return file
    return f"lib{dll['stem']}.so.{dll['major']}.{dll['minor']}".removesuffix(".")


def _library_of(soname: str, catalog: Catalog) -> str | None:
    libraries = catalog.libraries.items()
    return next((name for name, one in libraries if matches(soname, tuple(map(str.lower, one.files)))), None)


def _other_cudnn(file: str, number: str, notes: Notes, stack: Stack) -> Iterator[Clue]:
    here = _cudnn_here(notes, stack)
    if here and versions.major(here) != versions.major(number):
        remedy = (
            f"Install cuDNN {versions.major(number)}, or a release of what asks for it that takes {here}."
        )
        reason = f"cuDNN {versions.major(number)} is wanted, but the one here is {here}."
        yield Clue(Cause.CUDNN_MAJOR_MISMATCH, 90, reason, remedy=remedy)
    else:
        yield Clue(Cause.CUDNN_MAJOR_MISMATCH, 45, f"A cuDNN of another major has no {file}.")


def _cudnn_here(notes: Notes, stack: Stack) -> str | None:
    """The version of the cuDNN that is installed.

    Tools such as CTranslate2 bring no cuDNN, so a framework's own copy counts too.
    """
    if (cudnn := stack.component("cudnn")) and cudnn.version:
        return cudnn.version
    brought = (one.cudnn for one in stack.frameworks if not uses_toolkit([one]) and one.cudnn)
    return next(iter((*notes.facts["cudnn_major"], *notes.facts["system_cudnn"], *brought)), None)


def _other_cuda(
    file: str, name: str, number: str, notes: Notes, stack: Stack, catalog: Catalog
) -> Iterator[Clue]:
    library = catalog.libraries[name]
    known = (*library.sonames, *catalog.hardware.drivers.native.values(), *([number] * ("." in number)))
    owners = [cuda for cuda in known if cuda != "any" and _has(library, number, cuda)]
    if not owners:
        return
    wanted = min(owners, key=versions.numbers)
    belongs = f"{file} belongs to CUDA {number if number in owners else versions.major(wanted)}"
    built = [one.cuda for one in stack.frameworks if one.cuda]
    there: dict[str, Quote | None] = {
        **{one.cuda: None for one in stack.components if one.cuda and one.name != "cudnn"},
        **toolkits_of(notes),
    }
    built_for, is_there = (any(_has(library, number, cuda) for cuda in some) for some in (built, there))
    wheel = library.wheel(wanted)
    remedy = (
        f"Install CUDA {versions.major(wanted)}'s libraries beside the others and put them on LD_LIBRARY_PATH"
    )
    remedy += f" (this one is in {wheel})" if wheel else ""
    remedy += ", or use a build of the package that asks for it for the CUDA that is here."
    if notes.shows("cudnn-part-not-loaded") and name in ("cublas", "nvrtc"):
        contradicted = built or (there and not is_there)
        weight = 20 if built_for else 90 if contradicted else 70
        yield Clue(Cause.CUDNN_WRONG_CUDA, weight, f"{belongs}, and it is cuDNN that asks for it.")
    elif built and not built_for:
        yield Clue(
            Cause.MIXED_CUDA_MAJORS,
            90,
            f"{belongs}, but the framework is built for CUDA {built[0]}.",
            (),
            remedy,
        )
    elif there and not is_there:
        cuda, quote = next(iter(there.items()))
        quotes = (quote,) if quote else ()
        yield Clue(
            Cause.MIXED_CUDA_MAJORS, 90, f"{belongs}, but CUDA {cuda} is what is here.", quotes, remedy
        )
    else:
        yield Clue(Cause.MIXED_CUDA_MAJORS, 30, f"{belongs}, and another major has no such file.")


def _has(library: Library, number: str, cuda: str) -> bool:
    """Whether the library's soname ends in `number` in the release `cuda`, which may be only a major."""
    release, major = versions.first(cuda, 2), versions.first(cuda, 1)
    if release == major:
        sonames = [soname for key, soname in library.sonames.items() if versions.first(key, 1) == major]
    else:
        sonames = list(filter(None, [library.sonames.get(release) or library.sonames.get(major)]))
    # Toolkits older than the catalog's, and NVRTC's builtins, number their files after the release.
    numbers = [soname.format(cuda=release).partition(".so.")[2] for soname in sonames]
    numbers += [release] * ("." in number)
    return any(same_release(one, number) for one in numbers)
