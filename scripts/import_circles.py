"""Fails if files import each other in a circle, even inside a function or only for types.

import-linter looks at whole folders, and passes over a circle through an `__init__.py`.
"""

import graphlib
import sys

import grimp


def main() -> None:
    graph = grimp.build_graph("prefetchd", cache_dir=None)
    # grimp takes the import of a compiled module for one of its package, which may be the importer.
    imports = {
        file: graph.find_modules_directly_imported_by(file) - {file} for file in graph.modules
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        circle = "\n  imports ".join(reversed(error.args[1]))
        sys.exit(f"These files import each other in a circle:\n  {circle}")


if __name__ == "__main__":
    main()
