"""The notebook runs from top to bottom, and shows what its text says."""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples/tour.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_saved_without_outputs():
    cells = code_cells(nbformat.read(TOUR, as_version=4))
    assert cells
    assert not any(cell.outputs or cell.execution_count for cell in cells)


def test_it_goes_from_text_to_bins(tmp_path):
    notebook = nbformat.read(TOUR, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert [output.text for output in outputs if output.name == "stderr"] == []
    shown = "".join(output.text for output in outputs)
    returned = dict(re.findall(r"^(\w+) +\d\.\d\d +Say(.*)$", shown, re.MULTILINE))
    assert returned["bpe"] == returned["unigram"] == " नमस्ते" != returned["wordpiece"]
    assert re.search(r"^([1-9][\d,]+) of \1 rows decode", shown, re.MULTILINE)
    assert list(tmp_path.iterdir()) == []
