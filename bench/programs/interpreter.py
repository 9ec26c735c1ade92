"""Keeps CPython busy in many parts of its standard library, for a given number of CPU seconds."""

import ast
import collections
import decimal
import difflib
import fractions
import inspect
import json
import pickle
import re
import sys
import textwrap
import time
import zlib

SOURCE = inspect.getsource(textwrap)


def parse():
    return compile(ast.unparse(ast.parse(SOURCE)), "<bench>", "exec")


def serialise():
    rows = [{"id": n, "name": f"row {n}", "values": [n / 7, n * n, None]} for n in range(1500)]
    return zlib.compress(pickle.dumps(json.loads(json.dumps(rows))))


def search():
    words = re.findall(r"[A-Za-z_]\w+", SOURCE)
    common = collections.Counter(words).most_common(200)
    return difflib.get_close_matches("wrapper", sorted(word for word, _ in common))


def calculate():
    total = sum(fractions.Fraction(1, n) for n in range(1, 600))
    return decimal.Decimal(total.numerator).sqrt()


def descend(depth):
    return sum(map(descend, [depth - 1] * 2)) if depth else len(str(sorted(range(20), key=lambda n: -n)))


while time.process_time() < float(sys.argv[1]):
    parse(), serialise(), search(), calculate(), descend(9)
