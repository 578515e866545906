"""How `perfenv compare` scales with jobs and with the number of runs, start-up included."""

import subprocess
import sys
import tempfile
import time


def seconds(samples, seeds, jobs):
    with tempfile.TemporaryDirectory() as out:
        options = {"agents": "dfo", "samples": samples, "seeds": seeds, "jobs": jobs, "out": out}
        command = [sys.executable, "-m", "perfenv", "compare", "perfenv/Pricing-v0"]
        command += [f"--{name}={value}" for name, value in options.items()]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    seconds(10, 1, 1)  # fills the disk cache
    one, two = seconds(3e7, 20, 1), seconds(3e7, 20, 2)
    print(f"one job {one:.0f} s, two jobs {two:.0f} s: {one / two:.2f}× as fast")
    few, many = seconds(1000, 100, 2), seconds(1000, 1000, 2)
    print(f"100 short runs {few:.1f} s, 1,000 {many:.1f} s: {many / few:.1f}× as long")
