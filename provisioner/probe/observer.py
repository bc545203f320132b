"""Runs inside every Python of a sandboxed command, and notes how far the command gets and why it ends.

It imports almost nothing, since a module that is loaded here would hide the project's own of that name. It is
compiled under the file name of Python's import machinery, so tracebacks and warnings pass over its frames.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_READS = ("open", "os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob")
_QUIET_READS = {
    "glob": {"iglob": "glob.glob"},
    "os": {"walk": "os.scandir"},
    "pathlib": {"glob": "pathlib.Path.glob", "rglob": "pathlib.Path.rglob"},
}
"""By module, the functions that raise no error for an absent folder, each with its audit event."""
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib", "/run/", "/var/", "/opt/")
_STANDARD = ("built-in", "frozen", os.path.dirname(os.__file__) + os.sep)
_GPUS = "CUDA_VISIBLE_DEVICES"
_RECENT = 8
_SECONDS_TO_EXIT = 5


class Observer:
    def __init__(self, folder: str, prefix: str, steps: int, frameworks: list[str]) -> None:
        """`folder` takes the notes. With `steps`, the command is stopped after that many optimizer steps."""
        self.folder, self.prefix, self.steps, self.frameworks = folder, prefix + os.sep, steps, frameworks
        self.start = os.getcwd()
        self.depths = {"importing": 0, "importing-own": 0}
        """How deep it is in imports of installed packages, and in others."""
        self.reads: list[tuple[str, str]] = []
        self.made: list[str] = []
        self.written = ""
        self.libraries: list[str] = []
        self.unfound: dict[str, None] = {}
        self.unreached: dict[tuple[int, object], str] = {}
        """The last host that was not found, by each call that was under way then."""
        self.counts: dict[int, int] = {}
        self.stepping: set[int] = set()

    def install(self) -> None:
        machinery: Any = sys.modules["_frozen_importlib"]
        machinery._load_unlocked = self.loader(machinery._load_unlocked)
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(lambda event, arguments: self.audit(event, arguments))
        else:
            self.watch_exceptions(sys)
        finder: Any = self
        sys.meta_path.append(finder)
        atexit.register(self.note_ending)
        for name, module in list(sys.modules.items()):  # A .pth file may have imported them.
            self.patched(name, module)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """As the last finder, it is asked only for what the others did not find."""
        if path is None:
            self.unfound[name] = None

    def note(self, **fields: object) -> None:
        with open(os.path.join(self.folder, "notes"), "a", encoding="utf-8") as file:
            file.write(ascii(fields) + "\n")

    def mark(self, change: Callable[[str], None], name: str) -> None:
        """The keeper looks for these folders while the command runs."""
        try:  # noqa: SIM105
            change(os.path.join(self.folder, name))
        except OSError:
            pass

    def loader(self, load: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def load_and_watch(spec: Any) -> Any:
            name = spec.name
            is_installed = "site-packages" in str(spec.origin) and str(spec.origin).startswith(self.prefix)
            if not is_installed and str(spec.origin).startswith(_STANDARD):
                return self.patched(name, load(spec))
            if spec.has_location and "." not in name and not spec.origin.startswith(self.prefix):
                self.note(own=name)
            if is_installed and name in self.frameworks:
                self.note(loaded=name)
            kind = "importing" if is_installed else "importing-own"
            if not self.depths[kind]:
                self.mark(os.mkdir, f"{kind}/{os.getpid()}")
            self.depths[kind] += 1
            try:
                return self.patched(name, load(spec))
            finally:
                self.depths[kind] -= 1
                if not self.depths[kind]:
                    self.mark(os.rmdir, f"{kind}/{os.getpid()}")

        return load_and_watch

    def patched(self, name: str, module: Any) -> Any:
        if name == "ctypes.util":
            self.watch_libraries(module)
        elif name == "socket":
            self.watch_hosts(module)
        elif name in _QUIET_READS and not hasattr(sys, "addaudithook"):
            for function, event in _QUIET_READS[name].items():
                self.watch_listings(getattr(module, "Path", module), function, event)
        elif name == "configparser" and not hasattr(sys, "addaudithook"):
            self.watch_files(module)
        elif name == "multiprocessing.process":
            self.watch_workers(module.BaseProcess)
        elif name == "threading":
            self.watch_workers(module.Thread, self.is_from_project)
        elif name == "torch.multiprocessing.spawn":
            self.refuse_no_workers(module)
        elif name == "torch.optim.optimizer":
            self.count_torch(module.Optimizer)
        elif self.steps and name == "optax._src.update":  # Counting these slows a long run down.
            self.count_optax(module)
        elif "keras" in name and name.endswith(("callbacks", "callback_list")):
            self.count_keras(vars(module).get("CallbackList"))
        return module

    def step(self, optimizer: int) -> None:
        self.counts[optimizer] = self.counts.get(optimizer, 0) + 1
        if self.counts[optimizer] == self.steps:
            self.mark(os.mkdir, "stepped")

    def count_steps(self, owner: Any, name: str) -> None:
        import functools

        method = getattr(owner, name, None)
        if not method or getattr(method, "is_counted", False):
            return

        @functools.wraps(method)
        def counted(own: Any, *arguments: Any, **options: Any) -> Any:
            if id(own) in self.stepping:  # A subclass calls its parent's.
                return method(own, *arguments, **options)
            self.stepping.add(id(own))
            try:
                result = method(own, *arguments, **options)
            finally:
                self.stepping.discard(id(own))
            self.step(id(own))
            return result

        vars(counted)["is_counted"] = True
        setattr(owner, name, counted)

    def count_torch(self, base: Any) -> None:
        import functools

        initialise = base.__init__

        @functools.wraps(initialise)
        def initialise_and_count(own: Any, *arguments: Any, **options: Any) -> None:
            self.count_steps(type(own), "step")
            initialise(own, *arguments, **options)

        base.__init__ = initialise_and_count

    def count_keras(self, callbacks: Any) -> None:
        """Keras compiles its optimizer into a graph, and tells its callbacks of each batch."""
        self.count_steps(callbacks, "on_train_batch_end")

    def count_optax(self, module: Any) -> None:
        """JAX traces the update once, so a callback counts the steps. Before 0.4, one may not compile."""
        import functools

        jax, apply = sys.modules.get("jax"), module.apply_updates
        if not jax or jax.__version__.startswith(("0.1.", "0.2.", "0.3.")):
            return

        @functools.wraps(apply)
        def apply_and_count(*arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1)  # A model with several optimizers updates in several places.
            key = hash((caller.f_code, caller.f_lineno))
            try:
                jax.devices("cpu")
            except RuntimeError:  # JAX_PLATFORMS names only the GPU, and a callback would then fail.
                pass
            else:
                jax.debug.callback(lambda: self.step(key))
            return apply(*arguments, **options)

        module.apply_updates = apply_and_count

    def watch_libraries(self, module: Any) -> None:
        find = module.find_library

        def find_library(name: str) -> Any:
            found = find(name)
            self.libraries = [] if found else [*self.libraries, name]
            return found

        module.find_library = find_library

    def watch_hosts(self, module: Any) -> None:
        """A package may swallow the error of a download, and then say only that it has no such file."""
        look_up = module.getaddrinfo

        def getaddrinfo(host: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return look_up(host, *arguments, **options)
            except OSError:
                frame: Any = sys._getframe(1)
                self.unreached = {}
                while frame and not self.depths["importing"]:
                    self.unreached[id(frame), frame.f_code] = str(host)
                    frame = frame.f_back
                raise

        module.getaddrinfo = getaddrinfo

    def watch_exceptions(self, module: Any) -> None:
        """This and the next two stand in for the audit events that Python 3.7 lacks."""
        show = module.excepthook

        def excepthook(*failure: Any) -> None:
            show(*failure)
            self.audit("sys.excepthook", failure)

        module.excepthook = module.__excepthook__ = excepthook

    def watch_files(self, module: Any) -> None:
        """For a module that passes over an absent file in silence."""

        def open_and_watch(file: Any, **options: Any) -> Any:
            self.audit("open", (file, "r", os.O_RDONLY))
            return open(file, **options)

        module.open = open_and_watch

    def watch_listings(self, owner: Any, name: str, event: str) -> None:
        function = getattr(owner, name)

        def list_and_watch(*arguments: Any, **options: Any) -> Any:
            self.audit(event, (*arguments, *options.values()))
            return function(*arguments, **options)

        setattr(owner, name, list_and_watch)

    def watch_workers(self, base: Any, matters: Callable[[Exception], bool] = lambda _: True) -> None:
        """A process or a thread prints its exception and ends, and its parent may end as if all were well."""
        bootstrap = base._bootstrap

        def bootstrap_and_watch(own: Any, *arguments: Any, **options: Any) -> Any:
            run = own.run

            def run_and_note() -> None:
                try:
                    run()
                except (EOFError, ConnectionError):  # Its parent has gone.
                    raise
                except Exception as failure:
                    if matters(failure):
                        self.note_ending(failure)
                    raise

            own.run = run_and_note
            return bootstrap(own, *arguments, **options)

        base._bootstrap = bootstrap_and_watch

    def is_from_project(self, failure: Exception) -> bool:
        """A package's own thread, such as one that reports usage, may die without harm."""
        import traceback

        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(failure.__traceback__))
        return not all(file.startswith((self.prefix, "<", *_STANDARD)) for file in files)

    def refuse_no_workers(self, module: Any) -> None:
        """A program that starts one worker for each GPU would do nothing here, and end as if it had run."""
        spawn = module.spawn

        def spawn_some(fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **options: Any) -> Any:
            if not nprocs:
                raise RuntimeError("No GPU, so torch.multiprocessing.spawn has no worker to start.")
            return spawn(fn, args, nprocs, *more, **options)

        module.spawn = spawn_some

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Keeps the latest paths that the program tried to read or write, and the folders that it made."""
        # Compiled code may also have an exception printed, and go on. Its callers are then on the stack.
        if event == "sys.excepthook" and not sys._getframe(1).f_back:
            self.die()
        if (event not in _READS and event != "os.mkdir") or self.depths["importing"]:
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))
        except (TypeError, OSError):  # A file descriptor, or a working folder that is gone.
            return
        if event == "os.mkdir":
            self.made += [] if os.path.exists(path) else [path + os.sep]
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.written = path if arguments[2] & os.O_CREAT and path.startswith(self.start) else self.written
        elif not (
            path.startswith((self.prefix, *_SYSTEM)) or path.endswith((".py", ".pyc", ">")) or "/." in path
        ):
            if event.startswith("pathlib"):
                path = os.path.join(path, "**" * event.endswith("rglob"), str(arguments[1]))
            self.reads = [*self.reads[1 - _RECENT :], (event, path)]

    def die(self) -> None:
        """A thread or an exit handler can keep a dead program alive, and it would then seem to work."""
        import faulthandler

        self.mark(os.mkdir, f"dying/{os.getpid()}")
        atexit.unregister(self.note_ending)
        self.note_ending()
        faulthandler.dump_traceback_later(_SECONDS_TO_EXIT, exit=True, file=os.open(os.devnull, os.O_WRONLY))

    def missed(self) -> list[str]:
        """Those of the latest reads that found nothing. What this very run made is no input."""
        import glob

        def is_empty(event: str, path: str) -> bool:
            if event == "open":
                return not os.path.exists(path)
            pattern = path if "glob" in event else os.path.join(glob.escape(path), "*")
            return next(glob.iglob(pattern, recursive=True), None) is None

        own = (*self.made, os.path.join(os.path.dirname(self.folder), "tmp", ""))
        reads = [read for read in self.reads if not (read[1] + os.sep).startswith(own)]
        # A look for a package's metadata lists every entry of the path, also those that do not exist.
        searched = {os.path.abspath(str(entry)) for entry in sys.path}
        return [path for event, path in reads if path not in searched and is_empty(event, path)]

    def note_ending(self, failure: BaseException | None = None) -> None:
        """Python sets `last_value` for an uncaught exception, whichever hook prints it and wherever."""
        missed, output = self.missed() if self.reads else [], os.path.dirname(self.written)
        frames = getattr(sys, "last_traceback", None) if failure is None else failure.__traceback__
        failure = getattr(sys, "last_value", None) if failure is None else failure
        if failure is not None:
            import traceback

            trace = "".join(traceback.format_exception(type(failure), failure, frames))
            # Older Pythons keep the relative path of the script, and of a module that `..` on the path gave.
            for file in {*sys.argv[:1], *(part.partition('"')[0] for part in trace.split('File "')[1:])}:
                whole = os.path.normpath(os.path.join(self.start, file))
                if file in sys.argv[:1] or (not os.path.isabs(file) and os.path.isfile(whole)):
                    trace = trace.replace(f'File "{file}"', f'File "{whole}"')
            while frames and frames.tb_next:
                frames = frames.tb_next
            self.note(trace=trace, suspects=_suspects(failure, frames) if frames else [])
            call = (id(frames.tb_frame), frames.tb_frame.f_code) if frames else None
            if isinstance(failure, OSError) and call in self.unreached:
                self.note(unreached=self.unreached[call])
            if output and os.path.basename(self.written) in str(failure) and not os.path.isdir(output):
                self.note(unmade=output)
            self.note(steps=str(max(self.counts.values(), default=0)))
        if not str(getattr(sys.modules.get("__main__"), "__file__", "")).startswith(self.prefix):
            self.note(own="__main__")
        self.note(imported=[str(name) for name in list(sys.modules) if "." not in str(name)])
        self.note(missed=missed, libraries=self.libraries, unfound=list(self.unfound))


def keep_to_gpus(allowed: list[str]) -> None:
    """A project names the GPUs of its authors' machine. Here those may be a colleague's, or not exist."""
    environ: Any = type(os.environ)
    store = environ.__setitem__

    def store_allowed(own: Any, name: str, value: str) -> None:
        store(own, name, _among(allowed, value) if name == _GPUS and isinstance(value, str) else value)

    environ.__setitem__ = store_allowed
    if _GPUS in os.environ:
        os.environ[_GPUS] = os.environ[_GPUS]


def _among(allowed: list[str], wanted: str) -> str:
    """Replaces each other GPU with an allowed one, while there are any."""
    names = [name.strip() for name in wanted.split(",")]
    if not (names[0].isdigit() or names[0].startswith(("GPU-", "MIG-"))):
        return wanted  # It asks for none.
    spare = (name for name in allowed if name not in names)
    return ",".join(filter(None, (name if name in allowed else next(spare, "") for name in names))) or "-1"


def _suspects(failure: BaseException, trace: Any) -> list[str]:
    """The modules of the objects that the failing line uses and that the message names.

    A wrong argument or a removed method raises in the caller, so the traceback does not show their package.
    """
    import linecache
    import re

    frame, words = trace.tb_frame, set(re.findall(r"\w+", str(failure)))
    names = re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, trace.tb_lineno))
    words |= set(names) if str(failure).startswith("__init__()") else set()  # Before 3.10, it names no class.
    known = [scope.get(name) for scope in (frame.f_locals, frame.f_globals) for name in names]
    for _ in range(3):  # As in `torch.optim.lr_scheduler.StepLR`.
        owners = [vars(each) for each in known if type(each) is type(sys)]
        known += [owner[name] for owner in owners for name in names if name in owner]
        known = list({id(each): each for each in known}.values())
    known.append(getattr(failure, "obj", None))
    named = [each for each in known if type(each) in (type, type(_suspects)) or issubclass(type(each), type)]
    classes = [
        cls for each in known for cls in (each if issubclass(type(each), type) else type(each)).__mro__
    ]
    parents = type(frame.f_locals.get("self")).__mro__[1:] if "super" in names else ()
    found = (*(each for each in (*named, *classes) if each.__name__ in words), *parents)
    return [str(each.__module__) for each in found]
