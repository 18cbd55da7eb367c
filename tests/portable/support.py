"""Building an exported file and calling it, knowing only what its opening comment says."""

import math
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
SANITISED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

_DTYPES = {"double": float, "uint8_t": np.uint8, "int32_t": np.int32, "int64_t": np.int64}

# Each array has a block of just its size, so that the sanitiser sees any step past its end.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(void) {{
    size_t sizes[] = {{{sizes}, sizeof(double) * {name}_work_size()}}, k;
    void *p[{count} + 3];
    for (k = 0; k < {count} + 3; k++) p[k] = malloc(sizes[k]);
    while (getchar() != EOF) {{
        double status;
        for (k = 0; k < {count}; k++) if (fread(p[k], 1, sizes[k], stdin) != sizes[k]) return 1;
        for (; k < {count} + 3; k++) memset(p[k], 0xFF, sizes[k]);
        status = {name}({arguments});
        fwrite(&status, sizeof status, 1, stdout);
        for (k = {count}; k < {count} + 2; k++) fwrite(p[k], 1, sizes[k], stdout);
    }}
    for (k = 0; k < {count} + 3; k++) free(p[k]);
    return 0;
}}
"""


def gcc(*arguments):
    done = subprocess.run(["gcc", *map(str, arguments)], capture_output=True, text=True)
    assert not done.returncode and not done.stderr, done.stderr[:3000]


class Built:
    """Call it with the inputs, for the status, the value and the derivative."""

    def __init__(self, source, *flags):
        self.source, self._folder = source, tempfile.TemporaryDirectory()
        head = source[: source.index("*/")]
        name, listed = re.search(r"int (\w+)\((.*?)\);", head, re.S).groups()
        self._dtypes = [_DTYPES[kind] for kind in re.findall(r"const[\s*]+(\w+)", listed)]
        rows = re.findall(r"\w+ +(?:in|out) +\[([\d, ]+)\]", head)
        self.shapes = [tuple(map(int, row.split(","))) for row in rows]
        self.statuses = {int(k): line for k, line in re.findall(r"\* +(\d+)  (.*)", head)}
        pairs = zip(self.shapes, [*self._dtypes, float, float], strict=True)
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in pairs]
        main = _MAIN.format(
            name=name,
            sizes=", ".join(map(str, sizes)),
            count=len(self._dtypes),
            arguments=", ".join(f"p[{k}]" for k in range(len(sizes) + 1)),
        )
        path = Path(self._folder.name, "model.c")
        path.write_text(source + main, "ascii")
        self._program = path.with_suffix("")
        gcc(*STRICT, *(flags or SANITISED), path, "-o", self._program, "-lm")

    def __call__(self, *inputs):
        pairs = zip(inputs, self._dtypes, strict=True)
        given = b"\n" + b"".join(np.asarray(x, dtype).tobytes() for x, dtype in pairs)
        done = subprocess.run([self._program], input=given, capture_output=True, timeout=60)
        assert not done.returncode and not done.stderr, done.stderr.decode()[:3000]
        numbers, (value, derivative) = np.frombuffer(done.stdout), self.shapes[-2:]
        end = 1 + math.prod(value)
        return int(numbers[0]), numbers[1:end].reshape(value), numbers[end:].reshape(derivative)

    def table(self, name):
        listed = re.search(rf"{name}\[\d+\] = {{(.*?)}}", self.source, re.S)[1]
        return np.array(listed.split(","), int)
