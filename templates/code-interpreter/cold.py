"""Starts a kernel, imports the libraries and prints the result of `1+1`."""

import asyncio
import sys

import warm
from kernels import Kernel


async def main() -> None:
    kernel = await Kernel.start("python", ".")
    try:
        await (warm.up(kernel) if "--warm-up" in sys.argv else warm.run(kernel, warm.IMPORTS))
        print((await warm.run(kernel, "1+1")).results[0]["text"])
    finally:
        await kernel.kill("KernelRestarted", "The run is over.")


if __name__ == "__main__":
    asyncio.run(main())
