"""Fails unless every run-time dependency may be used under an allowed licence."""

import sys

import dependencies
from dependencies import Dependency
from license_expression import ExpressionError, get_spdx_licensing  # type: ignore[import-untyped]

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "PSF-2.0",
    "Unicode-3.0",
    "Zlib",
}
#: Licences with conditions that these packages' use meets.
ALLOWED_FOR = {
    # A font, which the console serves unchanged.
    "@fontsource-variable/inter": "OFL-1.1",
    # pip installs it beside the SDK, which has no copy of it.
    "certifi": "MPL-2.0",
}
#: What the licence files say, of packages that declare no SPDX expression.
UNDECLARED = {
    f"temporalio-{name}": "MIT"
    for name in ["client", "common", "common-wasm", "macros", "protos", "sdk", "sdk-core", "workflow"]
}

SPDX = get_spdx_licensing()


def is_allowed(dependency: Dependency) -> bool:
    try:
        expression = SPDX.parse(dependency.licence or UNDECLARED.get(dependency.name), validate=True)
    except ExpressionError:
        return False
    if expression is None:
        return False
    allowed = ALLOWED | {ALLOWED_FOR.get(dependency.name)}
    truth = {symbol: SPDX.TRUE if str(symbol) in allowed else SPDX.FALSE for symbol in expression.get_symbols()}
    return expression.subs(truth).simplify() is SPDX.TRUE


def main() -> None:
    parts = {
        "the binary": list(dependencies.crates()),
        "the console": list(dependencies.npm_packages("console")),
        "the TypeScript SDK": list(dependencies.npm_packages("sdk/typescript")),
        "the Python SDK": list(dependencies.python_packages()),
    }
    refused = [
        f"  {item.name} {item.version}, of {part}: {item.licence[:80] or 'no licence is declared'}"
        for part, items in parts.items()
        for item in items
        if not is_allowed(item)
    ]
    if refused:
        sys.exit("\n".join(["error: packaging/licences.py does not allow the licences of:", *refused]))
    print("Allowed:", ", ".join(f"{len(items)} of {part}" for part, items in parts.items()))


if __name__ == "__main__":
    main()
