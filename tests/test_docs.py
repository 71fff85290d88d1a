"""The manual's examples that need no Spark run as they are written."""

import doctest
import re
from pathlib import Path

import pytest

from nl_spark import arrays

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["arrays.md", "costs.md"])
def test_the_examples_end_in_a_converged_fit(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(example, names)
        assert names["fit"].converged


def test_the_docstring_of_solve():
    assert tuple(doctest.testmod(arrays)) == (0, 3)
