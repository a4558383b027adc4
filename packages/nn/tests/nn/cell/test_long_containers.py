"""Building a container takes work in proportion to its length."""

import sys

import pytest

import sporo as ms
from sporo import nn, ops


def calls_made_by(function):
    """The number of calls, of Python and of built-in functions."""
    count = 0

    def count_one(*_):
        nonlocal count
        count += 1

    sys.setprofile(count_one)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def one_by_one(kind, add):
    def build(cells):
        net = nn.Cell()
        net.layers = kind()
        for cell in cells:
            add(net.layers, cell)

    return build


def weights_in_a_tuple(cells):
    nn.Cell().weights = ms.ParameterTuple([cell.w for cell in cells])


BUILDERS = {
    "SequentialCell": nn.SequentialCell,
    "CellList": nn.CellList,
    "CellDict": lambda cells: nn.CellDict({f"k{at}": cell for at, cell in enumerate(cells)}),
    "ParameterTuple": weights_in_a_tuple,
    "append": one_by_one(nn.SequentialCell, nn.SequentialCell.append),
    "extend": one_by_one(nn.CellList, lambda cells, cell: cells.extend([cell])),
    "insert": one_by_one(nn.CellList, lambda cells, cell: cells.insert(len(cells), cell)),
    "setitem": one_by_one(nn.CellDict, lambda cells, cell: cells.__setitem__(f"k{len(cells)}", cell)),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_ten_times_the_cells_take_ten_times_the_calls(name):
    def work(count):
        cells = [nn.PReLU() for _ in range(count)]
        return calls_made_by(lambda: BUILDERS[name](cells))

    assert work(300) < 11 * work(30)


def test_an_append_takes_a_number_above_all_others():
    net = nn.SequentialCell({"first": nn.ReLU(), "7": nn.ReLU(), "2": nn.ReLU()})
    net.append(nn.ReLU()).append(nn.ReLU())
    net.insert_child_to_cell("20", nn.ReLU())
    net.append(nn.PReLU())
    assert list(net.name_cells()) == ["first", "7", "2", "8", "9", "20", "21"]
    assert [net[at] for at in range(-7, 7)] == [*net, *net]
    del net[1]
    assert (net[-1].w.name, net(-ops.ones((1, 1))).item()) == ("5.w", 0)
