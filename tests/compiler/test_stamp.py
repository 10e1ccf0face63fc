import shutil
import sys

from adapter.compiler.jit import KERNELS
from adapter.compiler.stamp import dependencies
from tests.index.support import ROOT, run_python


def kernel_modules():
    return {each.__module__ for each in KERNELS}


def test_a_stamp_covers_every_module_whose_functions_or_classes_a_kernel_can_name():
    assert {"adapter.vectors.exact", "adapter.mask.kernels"} <= kernel_modules()
    for name in kernel_modules():
        covered = dependencies(name)
        for module in covered & sys.modules.keys():
            named = {str(getattr(value, "__module__", "")) for value in vars(sys.modules[module]).values()}
            assert {each for each in named if each.startswith("adapter.")} <= covered, (name, module)


def test_no_stamp_covers_the_code_around_the_kernels():
    covered = set().union(*map(dependencies, kernel_modules()))
    assert not covered & {"adapter", "adapter.index.base", "adapter.validation", "adapter.threads", "adapter.mask"}


def test_a_kernel_has_a_new_stamp_after_an_edit_to_a_constant_that_it_reads(tmp_path):
    shutil.copytree(ROOT / "adapter", tmp_path / "adapter", ignore=shutil.ignore_patterns("__pycache__", "compiled"))
    names = []
    for edited in "index/base.py", "lsh/textbook.py", "limits.py":
        with (tmp_path / "adapter" / edited).open("a") as file:
            file.write("# an edit\n")
        names.append(run_python("from adapter.vectors.exact import scan; print(scan.files._stamp)", cwd=tmp_path))
    assert names[0] == names[1] != names[2]
