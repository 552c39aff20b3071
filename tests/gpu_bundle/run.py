#!/usr/bin/env python3
"""Tests and measures kvdepot on this machine's GPU, and writes one report.

Needs the NVIDIA driver, and a Python 3.12 with torch and Transformers. A step that fails or runs
out of time does not stop the rest.
"""

import argparse
import contextlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOTAL_SECONDS = 465
KILL_TESTS = ["test_worker_death.py", "test_daemon_trouble.py"]
TORCH_TESTS = ["test_torch.py", "test_transformers.py"]
VERSIONS = """
import torch, transformers
print("torch", torch.__version__, "transformers", transformers.__version__)
"""


@dataclass
class Step:
    name: str
    seconds: int
    command: list
    # Why it cannot run here.
    obstacle: str = ""


def plan(simulated):
    """The steps, in groups that run side by side. Whatever is timed runs alone."""
    driver = "sim" if simulated else "gpu"
    no_gpu = "needs a GPU" if simulated else ""
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    python = sys.executable

    def pytest(*files, marks=driver):
        paths = [f"tests/e2e/{name}" for name in files]
        return [python, "-m", "pytest", "-q", "--tb=short", "--cuda", driver, "-m", marks, *paths]

    others = sorted({p.name for p in ROOT.glob("tests/e2e/test_*")} - {*KILL_TESTS, *TORCH_TESTS})
    others.remove("test_round_trip.py")
    apart = "test_disk.py", "test_model_shapes.py", "test_host_pages.py"
    others = [name for name in others if name not in apart]
    bench = ["bin/kvdepot", "bench", "--device", "cuda", "--tier", "host"]
    small = ["--layers", "1", "--rounds", "1"]
    return [
        [
            Step("driver", 20, ["nvidia-smi"], no_gpu),
            Step("versions", 40, [python, "-c", VERSIONS]),
            Step("unit tests", 40, ["bin/kvdepot_unit_tests", "--gtest_brief=1"]),
        ],
        [Step("benchmark through C++", 60, bench + small * simulated)],
        [
            Step("conformance: round trips", 170, pytest("test_round_trip.py")),
            Step("conformance: the rest", 170, pytest(*others)),
            Step("conformance: disks, model shapes, host pages", 170, pytest(*apart)),
            Step("kill tests", 170, pytest(*KILL_TESTS)),
            Step(
                "torch interop",
                170,
                pytest(*TORCH_TESTS, marks="not gpu" if simulated else "not cpu"),
            ),
        ],
        [
            Step(
                "benchmark through Python",
                70,
                [python, "-m", "bench.reference", "--device", "cuda"],
                no_gpu,
            )
        ],
        [
            Step(
                "compute-sanitizer",
                70,
                [sanitizer, "--target-processes", "all", "--error-exitcode", "9", *bench, *small],
                no_gpu or ("" if sanitizer else "not installed"),
            )
        ],
        [Step("demo", 90, [python, "demo.py", "--bin", "bin", "--random-weights"])],
    ]


def run(step, env, deadline):
    """Returns the verdict, the seconds taken and the output."""
    start = time.monotonic()
    seconds = min(step.seconds, deadline - start)
    if step.obstacle:
        return f"skipped: {step.obstacle}", 0, ""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                step.command, cwd=ROOT, env=env, stdout=output, stderr=output, process_group=0
            )
        except OSError as error:
            return "FAILED", 0, str(error)
        try:
            verdict = "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return verdict, time.monotonic() - start, output.read()


def write_report(path, simulated, results):
    target = "the SIMULATED CUDA driver: no figure here is a GPU's" if simulated else "a GPU"
    lines = [
        f"# kvdepot {(ROOT / 'COMMIT').read_text().strip()} on {target}",
        f"\n{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n",
        "| Step | Result | Seconds |\n|---|---|---|",
        *(
            f"| {name} | {verdict} | {seconds:.0f} |"
            for name, (verdict, seconds, _) in results.items()
        ),
        *(
            f"\n## {name}\n\n```\n{text.rstrip()}\n```"
            for name, (*_, text) in results.items()
            if text
        ),
    ]
    path.write_text("\n".join(lines) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", action="store_true", help="use the simulated CUDA driver")
    parser.add_argument("--report", type=Path, default="kvdepot-gpu-report.md")
    options = parser.parse_args()

    paths = [ROOT / "python", ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {name: value for name, value in os.environ.items() if not name.startswith("KVDEPOT_")}
    env |= {
        "KVDEPOT_BIN": str(ROOT / "bin"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_timeout",
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
    }
    if options.simulated:
        env["KVDEPOT_CUDA_DRIVER"] = str(ROOT / "lib/libkvdepot_sim_cuda.so")

    deadline, results = time.monotonic() + TOTAL_SECONDS, {}
    for group in plan(options.simulated):
        with ThreadPoolExecutor() as threads:
            for step, result in zip(
                group, threads.map(lambda s: run(s, env, deadline), group), strict=True
            ):
                results[step.name] = result
                print(f"{step.name}: {result[0]} ({result[1]:.0f} s)", flush=True)
                write_report(options.report, options.simulated, results)
    print(f"The report is in {options.report}")
    return any(verdict.startswith("FAILED") for verdict, *_ in results.values())


if __name__ == "__main__":
    sys.exit(main())
