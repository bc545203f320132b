import json
import signal
import subprocess
import sys

from tests.support.cli import causes

# The signal arrives at the worst moment: the lock is taken, and the `try` that frees it has not begun.
PROGRAM = """
import _imp, importlib._bootstrap, signal, threading, time
from provisioner.cli import interrupts

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    steps = "_imp.acquire_lock(); signal.raise_signal(signal.SIGINT); _imp.release_lock()"
    with interrupts.caught():
        exec(steps, {"__name__": importlib._bootstrap.__name__, "_imp": _imp, "signal": signal})
        time.sleep(20)
except interrupts.Interrupted:
    other = threading.Thread(target=__import__, args=("colorsys",), daemon=True)
    other.start()
    other.join(10)
    print("stuck" if other.is_alive() else "free")
"""


def test_an_interrupt_during_an_import_leaves_other_threads_able_to_import():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert done.stdout == "free\n", done.stderr


# A signal that another thread takes does not wake the main one, like one that comes just before the wait.
UNNOTICED = """
import signal, threading
from provisioner.cli import interrupts
from provisioner.cluster import via

signal.signal(signal.SIGINT, signal.default_int_handler)
with interrupts.caught():
    threading.Timer(1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
    print(via.run_jobs(["sh -c 'sleep 30'"], "", None)[0].ending)
"""


def test_an_interrupt_that_does_not_wake_the_main_thread_still_ends_the_jobs():
    done = subprocess.run([sys.executable, "-c", UNNOTICED], capture_output=True, text=True, timeout=60)
    assert done.stdout == "interrupted\n", done.stderr


EARLY = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == "msgspec":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder())
from provisioner.cli.main import main
main()
"""


def test_ctrl_c_during_the_imports_is_no_traceback(provision):
    def interrupted(*words):
        command = [sys.executable, "-c", EARLY, *words]
        return subprocess.run(command, env=provision.environ(), capture_output=True, text=True, timeout=60)

    done = interrupted("list", "--json")
    assert (done.returncode, causes(json.loads(done.stdout))) == (130, ["interrupted"])
    done = interrupted("run", "e", "--", "true")
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")
