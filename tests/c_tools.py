"""Compiling exported C as strictly as the docs promise."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def run(program, *arguments, folder):
    """The program's output. The test is skipped if it is not installed."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4000]
    return done.stdout


def library(source, *options, compiler="cc"):
    target = source.with_suffix(".so")
    run(compiler, *STRICT, *options, "-shared", "-fPIC", source, "-o", target, "-lm", folder=source.parent)
    return ctypes.CDLL(str(target))


def self_test(folder, name, *options, compiler="cc"):
    """What an export's self-test prints, if it passes."""
    run(compiler, *STRICT, *options, f"{name}_test.c", f"{name}.c", "-lm", "-o", "self_test", folder=folder)
    return run(str(folder / "self_test"), folder=folder)


def on_cortex_m7(folder, name, flash=4 << 20, ram=4 << 20, stack=1 << 16):
    """Run the self-test on an emulated board with this many bytes. Returns its output, and the bytes that it took.

    Flash and RAM are those of the whole image, with the recording and the C library. The stack is measured.
    """
    board = Path(__file__).parent / "control" / "export" / "cortex_m7"
    sizes = f"-Wl,--gc-sections,--defsym=FLASH_SIZE={flash},--defsym=RAM_SIZE={ram},--defsym=STACK_SIZE={stack}"
    run(
        "arm-none-eabi-gcc",
        *(*STRICT, "-O2", "-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-d16"),
        *("--specs=nano.specs", "--specs=rdimon.specs", "-nostartfiles", sizes, "-T", board / "board.ld"),
        *(board / "start.c", f"{name}_test.c", f"{name}.c", "-lm", "-o", "m7.elf"),
        folder=folder,
    )
    machine = ("-M", "mps2-an500", "-display", "none", "-nic", "none", "-semihosting")
    output = run("qemu-system-arm", *machine, "-kernel", "m7.elf", folder=folder)
    text, data, bss = map(int, run("arm-none-eabi-size", "m7.elf", folder=folder).splitlines()[1].split()[:3])
    used = int(output.split()[-1])
    return output, {"flash": text + data, "ram": data + bss - stack + used, "stack": used}
