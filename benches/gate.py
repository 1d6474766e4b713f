"""Measures the gate against `ldd -r` and `cuobjdump`, and how it grows with its input.

    cargo build --release
    python3 benches/gate.py target/release/cargo-cudalock LIBTORCH_CUDA CUOBJDUMP

Times are CPU seconds (user and system): the best of several runs, taken in turns.
"""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

Command = list[str]


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def best_of(runs: int, *commands: Command) -> list[float]:
    rounds = [[cpu_seconds(command) for command in commands] for _ in range(runs)]
    return [min(times) for times in zip(*rounds, strict=True)]


def heap_limit(command: Command) -> int:
    """The least power of two, in MiB, under which as `ulimit -d` the command still succeeds."""
    for mebibytes in (1 << power for power in range(2, 12)):
        limited = [
            "sh",
            "-c",
            f'ulimit -d {mebibytes * 1024} && exec "$@"',
            "sh",
            *command,
        ]
        if subprocess.run(limited, check=False, capture_output=True).returncode == 0:
            return mebibytes
    raise SystemExit(f"{command} fails with any heap")


def folder_of_copies(library: Path, folder: Path, count: int) -> str:
    folder.mkdir()
    shutil.copy(library, folder / "0.so")
    for number in range(1, count):
        os.link(folder / "0.so", folder / f"{number}.so")
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("command", "library", "cuobjdump"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    library = Path(arguments.library)
    check = [arguments.command, "check", "--gpu=8.6"]
    inspect = [arguments.command, "inspect", str(library)]
    print(f"{library.name}: {library.stat().st_size >> 20} MiB")

    ours, ldd, inspecting = best_of(
        9, [*check, str(library)], ["ldd", "-r", str(library)], inspect
    )
    (cuobjdump,) = best_of(1, [arguments.cuobjdump, "-lelf", str(library)])
    print(f"check {ours:.3f} s, ldd -r {ldd:.3f} s: {ours / ldd:.2f} times as long")
    speed = cuobjdump / inspecting
    print(
        f"inspect {inspecting:.3f} s, cuobjdump -lelf {cuobjdump:.1f} s: {speed:.0f} times as fast"
    )
    checking_heap, inspecting_heap = (
        heap_limit([*check, str(library)]),
        heap_limit(inspect),
    )
    print(f"heap: check under {checking_heap} MiB, inspect under {inspecting_heap} MiB")

    counts = (250, 1000, 4000)
    with tempfile.TemporaryDirectory() as scratch:
        small = library.with_name("libc10.so")
        folders = [folder_of_copies(small, Path(scratch, str(n)), n) for n in counts]
        times = best_of(2, *([*check, folder] for folder in folders))
    for count, seconds in zip(counts, times, strict=True):
        print(f"{count} files: {seconds:.2f} s, {1000 * seconds / count:.2f} ms each")


if __name__ == "__main__":
    main()
