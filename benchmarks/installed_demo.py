"""Install a wheel, and then the last commit by git URL, each in a new environment, and run the demo there."""

import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, CHECKOUT], check=True)
        for name, source in {"wheel": next(Path(scratch).glob("*.whl")), "git": f"git+{CHECKOUT.as_uri()}"}.items():
            folder = Path(scratch, name)
            subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
            subprocess.run([folder / "env/bin/pip", "install", "-q", source], check=True)
            command = [folder / "env/bin/server", "simulate", "--demo"]
            report = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
            print(f"{name}: the demo wrote a report of {Path(report).stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
