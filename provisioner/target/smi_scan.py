"""Finds the output of nvidia-smi in any text, line by line."""

import re

from msgspec.structs import replace

from provisioner.target import smi_csv
from provisioner.target.fragments import Fragment, SeenGpu, combine
from provisioner.target.gpus import matching_gpus

_LONGEST_LINE = 4000
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\033|\^\[)\[[0-9;?]*[A-Za-z]|[\ufeff\u200b]")
_LABEL = re.compile(r"([\w.-]+): (?=[|+]|GPU \d+:)")
_DRIVER = re.compile(
    r"(?<!host )\b(?:driver|KMD) version ?: ?([1-9]\d\d(?:\.\d{1,3}){1,2})\b", re.IGNORECASE | re.ASCII
)
_DRIVER_API = re.compile(r"\bCUDA (?:UMD )?Version ?: ?(\d\d?\.\d)\b", re.IGNORECASE | re.ASCII)
_TABLE_ROW = re.compile(
    r"(?:^|\|) ?\d{1,2} ([A-Za-z][^|]{1,60}?) ?\b(?:On|Off|WDDM|TCC|MCDM|N/A|ERR!)"
    r" ?\| ?(?:[0-9A-Fa-f]{4,8}:|N/A)"
)
_TABLE_MEMORY = re.compile(r"\d ?MiB ?/ ?(\d{1,9}) ?MiB")
_LISTED = re.compile(r"\bGPU (\d{1,2}): ([A-Za-z].{1,60}?)( \(UUID.*)?$")
_PRODUCT = re.compile(r"\bProduct Name ?: ?(.+)")
_QUERY_MEMORY = re.compile(r"\b(Total|Reserved|Used|Free) ?: ?(\d{1,9}) MiB")


def scan_smi(text: str) -> tuple[Fragment, ...]:
    """One entry for each machine that `text` says anything about. Never raises."""
    scanners: dict[str | None, _Scanner] = {}
    for raw in text.splitlines():
        line = _COLOUR.sub("", raw[:_LONGEST_LINE]).replace("\\|", "|").lstrip(">#` \t\xa0").rstrip("` \t")
        if not line.strip():
            continue
        labelled = _LABEL.match(line)
        label, line = (labelled[1], line[labelled.end() :]) if labelled else (None, line)
        scanners.setdefault(label, _Scanner()).feed(line)
    return tuple(
        replace(machine, label=label)
        for label, scanner in scanners.items()
        for machine in combine(scanner.listings)
        if machine.driver or machine.gpus
    )


class _Scanner:
    """Collects listings: each is the output of one command, in one of the forms that nvidia-smi prints."""

    def __init__(self) -> None:
        self.listings: list[tuple[str, Fragment]] = []
        self.columns: list[str] | None = None
        self.previous = ""
        self.in_frame_buffer = False

    def feed(self, raw: str) -> None:
        line = " ".join(raw.split())
        known = [self.versions(line), self.table(line), self.listed(line), self.query(line)]
        if not any(known):
            self.csv(raw)
        self.previous = line

    def versions(self, line: str) -> bool:
        driver = _DRIVER.search(line)
        if driver:
            self.listings.append(("report", Fragment(driver[1])))
        # Other programs print a "CUDA Version" too, and mean a toolkit.
        if (driver or _DRIVER.search(self.previous)) and (api := _DRIVER_API.search(line)):
            self.update(driver_api=api[1])
        return driver is not None

    def table(self, line: str) -> bool:
        first, *rest = _TABLE_ROW.split(line)
        if _TABLE_ROW.search(self.previous):
            self.table_memory(first)
        for name, after in zip(rest[::2], rest[1::2], strict=True):
            self.add("report", SeenGpu(name))
            self.table_memory(after)
        return bool(rest)

    def table_memory(self, text: str) -> None:
        if found := _TABLE_MEMORY.search(text):
            self.update_gpu(memory_total_mib=int(found[1]))

    def listed(self, line: str) -> bool:
        found = _LISTED.search(line)
        if not found or not (found[3] or matching_gpus(found[2])):
            return False
        if int(found[1]) == 0:
            self.listings.append(("list", Fragment()))
        self.add("list", SeenGpu(found[2]))
        return True

    def query(self, line: str) -> bool:
        product, memory = _PRODUCT.search(line), _QUERY_MEMORY.search(line)
        if product and not self.previous.endswith("Licensed Product"):
            form, listing = self.last()
            if (form == "report" and listing.driver) or matching_gpus(product[1]):
                self.add("report", SeenGpu(product[1]))
        if memory and self.in_frame_buffer and memory[1] == "Total":
            self.update_gpu(memory_total_mib=int(memory[2]))
        self.in_frame_buffer = line.endswith("FB Memory Usage") or bool(memory and self.in_frame_buffer)
        return bool(product or memory)

    def csv(self, line: str) -> None:
        cells = smi_csv.split_cells(line)
        if columns := smi_csv.read_header(cells):
            self.columns = columns
            self.listings.append((self.csv_form(), Fragment()))
            return
        driver, gpu = smi_csv.read_row(cells, self.columns)
        if driver is None and gpu is None:
            return
        form = self.csv_form()
        if self.last()[0] != form or self.last()[1].driver not in (None, driver):
            self.listings.append((form, Fragment()))
        self.update(driver=driver)
        if gpu:
            self.add(form, gpu)

    def last(self) -> tuple[str, Fragment]:
        return self.listings[-1] if self.listings else ("", Fragment())

    def csv_form(self) -> str:
        return ",".join(["csv", *(self.columns or ())])

    def add(self, form: str, gpu: SeenGpu) -> None:
        if self.last()[0] != form:
            self.listings.append((form, Fragment()))
        self.update(gpus=(*self.listings[-1][1].gpus, gpu))

    def update(self, **facts: object) -> None:
        form, listing = self.listings[-1]
        self.listings[-1] = form, replace(listing, **facts)

    def update_gpu(self, **facts: int) -> None:
        if gpus := self.last()[1].gpus:
            self.update(gpus=(*gpus[:-1], replace(gpus[-1], **facts)))
