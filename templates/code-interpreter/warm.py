"""Does ahead of the snapshot what a first cell would otherwise wait for."""

from kernels import Cell, Kernel
from outputs import Collector

IMPORTS = "import numpy, numpy.random, pandas, matplotlib.pyplot"
EXERCISES = [
    "import io; frame = pandas.read_csv(io.StringIO('a,b\\nx,1.5\\ny,2')); print(frame.describe()); frame",
    "frame.groupby('a').sum().plot(title='warm'); matplotlib.pyplot.show()",
    "try: 1/0\nexcept ZeroDivisionError: get_ipython().showtraceback()",
]
# A collection would touch every object, and so read the whole snapshot back into memory.
FORGET = "get_ipython().reset(); __import__('gc').collect(); __import__('gc').freeze()"


async def up(kernel: Kernel) -> None:
    await run(kernel, IMPORTS)
    for code in EXERCISES:
        await run(kernel, code, expected="ZeroDivisionError")
    await run(kernel, FORGET)


async def run(kernel: Kernel, code: str, expected: str | None = None) -> Collector:
    output = Collector()
    await kernel.submit(Cell(code, output, counted=False))
    if output.failure and output.failure["name"] != expected:
        raise RuntimeError(f"`{code}` failed: {output.failure['traceback']}")
    return output
