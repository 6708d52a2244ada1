"""The shape of the source, as CONTRIBUTING.md gives it."""

import graphlib

import grimp


def test_no_files_import_each_other():
    graph = grimp.build_graph("longhaul", "longhaul_contracts", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
