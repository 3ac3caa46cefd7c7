"""The cells that a table shows in a notebook."""

import re

import numpy as np

from tableball.forms import Table


def rows(table):
    lines = re.findall(r"<tr>(.*?)</tr>", table._repr_html_())
    return [re.findall(r"<t[hd][^>]*>(.*?)</t", line) for line in lines]


def test_one_variable_is_a_column_whose_labels_stay_text():
    shown = rows(Table(pet={"<b>cat": 1, "dog": 3}))
    assert shown == [["pet", "probability"], ["&lt;b&gt;cat", "25%"], ["dog", "75%"]]


def test_the_last_variable_runs_across():
    table = Table([[[1, 2]], [[3, 4]]], a=["x", "y"], b=[7], c=["-", "+"])
    assert rows(table)[1:] == [
        ["a", "b", "-", "+"],
        ["x", "7", "10%", "20%"],
        ["y", "7", "30%", "40%"],
    ]


def test_a_large_table_keeps_its_likeliest_cells_and_says_so():
    table = Table(np.arange(100), n=np.arange(100))
    assert [int(row[0]) for row in rows(table)[1:]] == list(range(80, 100))
    assert f"hold {sum(range(80, 100)) / sum(range(100)):.1%}" in table._repr_html_()
