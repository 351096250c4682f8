"""Turns a judged run into text. Nothing here decides a verdict.

The formats:
    console.py      a terminal or a CI log
    markdown.py     the job summary and the pull request's comment
    html/           `report.html`
    junit.py        JUnit's XML
    pytorch_csv.py  the CSV files of PyTorch's benchmarks
    starter.py      the files that `init` writes

What they share:
    wording.py      the verdict's sentences, and the findings to mention
    groups.py       the findings that have one cause
    offers.py       what accepts one cause, and its code for a command line
    changes.py      the sentence on what changed against the base
    coverage.py     how much of the change ran, and what did not
    figures.py      a case's numbers
    shell.py        the commands that reproduce, explain or accept a result
    bars.py         a chart in text
    grid.py         models against backends
    escaping.py     keeps users' text from being read as markup
    templates/      the Jinja templates
"""
