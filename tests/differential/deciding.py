"""Random programs that decide as they go, as source text.

They have nested branches and loops, `while`, `break`, `continue` and early returns, and they read
and write arrays, lists and attributes at their counters. Many arms are traps, which would raise,
give NaN or leave a mark if they ran where the plain function does not run them.
"""

from tests.differential.programs import Program

SIZE, LENGTH = 6, 12
NUMBERS, ARRAYS = ["a", "b", "c"], ["u", "v"]

START = f"""\
    a, b, c, n = x[0], 0.3, 0, 0
    u, v = np.zeros({LENGTH}, dtype=double), np.sin(weights(({LENGTH},)) + x[1])
    m, h, s = np.zeros(({LENGTH}, {LENGTH}), dtype=double), [x[2]], Box()
    s.level = x[3]"""
END = f"""\
    total = a + 0.7 * b - 0.4 * c + 0.1 * n + s.level + np.sum(m * weights(m.shape))
    total += np.sum(np.sin(np.array(h)) * weights((len(h),)))
    return total + np.sum((u + 0.6 * v) * weights(({LENGTH},)))"""

# Each is safe only under its test.
TRAPS = [
    ("{0} > 0.05", "math.log({0})"),
    ("{0} > 0.05", "np.sqrt({0})"),
    ("absolute({0}) < 0.9", "math.asin({0})"),
    ("{0} > 0.05", "math.sqrt({0}) ** 1.5"),
    ("absolute({0}) > 0.2", "0.1 / {0}"),
    ("0.01 < {0} < 1.1", "data[whole(10 * {0})] * {0}"),
    ("0.01 < {0} < 1.1", "u[math.floor(10 * {0})]"),
]
NEVER = ["raise KeyError", "marks.append(1)", "print(a)", "a = 1 / 0", "a = unknown", "s.mark += 1"]


class Decider:
    def __init__(self, random, statements):
        self.random, self.pick, self.statements_left = random, random.choice, statements
        self.lines, self.depth = [], 1
        # Each open loop's counter, or None for a `while`. All lie in range(1, LENGTH - 1).
        self.loops = []

    def program(self):
        self.lines = ["def helper(a, b):"]
        for _ in range(self.random.randint(1, 3)):
            test = self.pick(["a > b + 0.11", "a < -0.31 or b > 0.63", "not -0.42 < a < 0.52"])
            result = self.pick(["a * b", "0.5", "np.sin(a)", "0", "b if b > 0.13 else -a"])
            self.lines += [f"    if {test}:", f"        return {result}"]
        self.lines += ["    return np.cos(a) * b", "def f(x):", START]
        self.statement(self.pick("llllwb"))
        for _ in range(self.pick([0, 0, 1, 2]) * (self.statements_left > 0)):
            self.statement()
        return Program("\n".join([*self.lines, END]), SIZE)

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def index(self):
        counters = [name for name in self.loops if name]
        if not counters or self.random.random() < 0.15:
            return str(self.random.randrange(-2, LENGTH))
        forms = ["{}"] * 4 + ["{} - 1"] * 2 + ["{} + 1", "{} - 2", "order[{}]", "-{}", "{} // 2"]
        return self.pick([*forms, f"{LENGTH - 1} - {{}}", "({} + n) % 5"]).format(
            self.pick(counters)
        )

    def part(self):
        i = self.pick([name for name in self.loops if name] or ["4"])
        return self.pick([f":{i}", f"{i}:", f"{i} + 1:", f"{i} - 1:{i} + 1", f"{i}::-1", f"1:{i}"])

    def atom(self):
        array, part = self.pick(ARRAYS), self.part()
        makers = [
            *[lambda: self.pick(NUMBERS)] * 5,
            lambda: f"x[{self.random.randrange(SIZE)}]",
            lambda: f"x[({self.index()}) % {SIZE}]",
            *[lambda: f"{array}[{self.index()}]"] * 2,
            lambda: f"data[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: self.pick(["h[-1]", "s.level", "0.1 * n", f"listed[{self.index()}]"]),
            lambda: self.pick(
                [
                    f"0.2 * np.sum(np.sin({array}[{part}]))",
                    f"0.2 * ({array}[{part}] @ data[{part}])",
                ]
            ),
        ]
        return self.pick(makers)()

    def number(self):
        a, b = self.atom(), self.atom()
        test, value = self.pick(TRAPS)
        forms = [
            *(a, f"np.sin({a} + 0.5 * {b})", f"0.6 * {a} - 0.3 * {b}", f"math.cos({a}) * {b}") * 2,
            f"helper({a}, {b})",
            f"({a} if {self.test()} else {b})",
            f"{self.pick(['min', 'max'])}({a}, {b} - 0.213)",
            f"({value.format(f'({a})')} if {test.format(f'({a})')} else 0.2)",
        ]
        return self.pick(forms)

    def test(self, depth=0):
        bound = round(self.random.uniform(-0.5, 0.6), 3) + 0.0007
        simple = [f"{self.atom()} {self.pick('<>')} {bound}"] * 3
        simple += [f"{self.atom()} > {self.atom()} + {bound}", f"-0.613 < {self.atom()} <= {bound}"]
        simple += [f"({self.index()}) % 3 == 1", f"n < {self.random.randrange(5)}"]
        if depth > 1 or self.random.random() < 0.7:
            return self.pick(simple)
        a, b = self.test(depth + 1), self.test(depth + 1)
        return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])

    def assignment(self):
        name, array, value = self.pick(NUMBERS), self.pick(ARRAYS), self.number()
        forms = [
            f"{name} = {value}",
            f"{name} += 0.2 * {value}",
            f"{name} = np.sin({name} + {value})",
        ] * 3
        forms += [f"{array}[{self.index()}] {sign} {value}" for sign in ("=", "=", "+= 0.2 *")]
        forms += [f"m[{self.index()}, {self.index()}] {sign} {value}" for sign in ("=", "-= 0.2 *")]
        forms += ["n += 1", "a, b = b, a", f"s.level = {value}", f"h.append({value})"]
        rare = [f"{array} = np.sin(u + 0.5 * v)", f"{array} *= np.cos({value})", "u, v = v, u"]
        rare += [
            f"{array}[{self.part()}] += 0.1 * {value}",
            f"m[{self.index()}] = {array}",
            "u = v",
        ]
        rare += [f"{array} = m[{self.index()}]", f"{array} = {array}.copy()", f"{name} = 1"]
        rare += [f"{name} = 0.3 * sum(np.sin(x[k] * {name}) for k in range(2))"]
        self.emit(self.pick([*forms, *(self.pick(rare) for _ in range(3))]))

    def block(self, header, first=(), last=()):
        self.emit(header)
        self.depth += 1
        for line in first:
            self.emit(line)
        count = self.pick([1, 1, 2, 3]) if self.depth > 2 else self.random.randint(2, 4)
        for _ in range(max(1, min(count, self.statements_left))):
            self.statement()
        for line in last:
            self.emit(line)
        self.depth -= 1

    def branch(self):
        jumps = ["break", "continue"] * 2 if self.loops else []
        ending = self.pick([*jumps, "return a + 2 * b", *[None] * 7])
        self.block(f"if {self.test()}:", last=[ending] if ending else [])
        while self.random.random() < 0.2:
            self.block(f"elif {self.test()}:")
        if self.random.random() < 0.5:
            self.block("else:")

    def trap(self):
        name, gap = self.pick(NUMBERS), f"gaps[{self.index()}]"
        tested = self.pick(NUMBERS)
        test, value = (text.format(tested) for text in self.pick(TRAPS))
        header, line = self.pick(
            [
                (test, f"{name} = np.sin({value})"),
                (f"not math.isnan({gap})", f"{name} += 0.2 * np.sin({gap} * a)"),
                (f"np.sin({self.atom()}) > 1.5", self.pick(NEVER)),
            ]
        )
        self.emit(f"if {header}:")
        self.emit(f"    {line}")

    def loop(self):
        i, outer = f"i{self.depth}", [name for name in self.loops if name]
        stop = self.pick([4, 7, 9, LENGTH - 1, LENGTH - 1])
        headers = [f"{i} in range(1, {stop})"] * 4 + [f"{i} in range({stop - 1}, 0, -1)"]
        headers += [f"{i}, c in enumerate(data[:{stop - 1}], 1)", f"{i} in inner"]
        headers += [f"{i}, b in zip(range(1, {stop}), {self.pick(['listed', 'x', 'v'])})"]
        for other in outer:
            headers += [f"{i} in range(1, {other})", f"{i} in range({other} + 1, {stop})"]
        self.loops.append(i)
        self.block(f"for {self.pick(headers)}:")
        self.loops.pop()
        if self.random.random() < 0.15:
            self.block("else:")

    def while_loop(self):
        w, test = f"w{self.depth}", f"w{self.depth} > {self.pick([0.103, 0.31, 0.0213])}"
        self.emit(f"{w} = 1.2 + np.sin({self.atom()})")
        self.loops.append(None)
        step = f"{w} *= 0.5 + 0.2 * np.sin({self.pick(NUMBERS)})"
        if self.random.random() < 0.3:
            self.block("while True:", first=[step, f"if not {test}:", "    break"])
        else:
            test = self.pick([test, test, f"{test} and {self.test()}"])
            self.block(f"while {test}:", first=[step, f"c += 0.1 * {w}"])
        self.loops.pop()

    def statement(self, kind=None):
        self.statements_left -= 1
        may_nest = self.depth < 4 and self.statements_left > 0
        kinds = "aaaaaaabbbt" + "llw" * (len(self.loops) < 2) if may_nest else "aaaat"
        methods = self.assignment, self.branch, self.trap, self.loop, self.while_loop
        methods["abtlw".index(kind or self.pick(kinds))]()


def deciding_program(random):
    """Most are small, since a fault shows as well in those and they are quick to check."""
    return Decider(random, statements=random.choice([3, 4, 4, 5, 5, 6, 6, 8, 12, 40])).program()
