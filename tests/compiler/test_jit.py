import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from adapter.compiler.jit import UndeclaredTypesWarning, kernel
from tests.compiler.support import X, product, total, was_compiled
from tests.index.support import ROOT, in_child, run_python

pytestmark = pytest.mark.usefixtures("folders")


def test_read_only_arrays_and_narrower_numbers_use_the_declared_code():
    summed, read_only = kernel(total), np.frombuffer(X.tobytes(), np.float32)
    calls = [(x, start) for x in (read_only, X) for start in (np.int32(2), 2, np.uint8(2))]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda call: summed(*call), calls * 20)) == {5}
    assert summed.signatures == [summed.declared]


def test_numbers_and_tuples_are_declared_as_in_python():
    assert kernel(product)((2**40, 3), True, 2) == -6 * 2**40


@pytest.mark.parametrize(("x", "expected"), [(X.astype(np.float64), 6), (X[::2], 2)])
def test_other_types_get_the_right_answer_and_a_warning(x, expected):
    with pytest.warns(UndeclaredTypesWarning, match="total declares"):
        assert kernel(total)(x, 0) == expected


def test_a_parameter_without_a_full_type_is_refused():
    def vague(x: np.ndarray) -> None:
        pass

    with pytest.raises(TypeError, match="vague must declare `x`"):
        kernel(vague)


def test_the_first_compilation_says_one_line_and_leaves_none_for_later(capsys):
    first, other = kernel(total), kernel(product)
    assert first(X, 0) == 6 and was_compiled(other)
    said = capsys.readouterr().err
    assert said.count("\n") == 1 and "lsh-adapter compile" in said


def test_importing_the_package_finds_every_kernel():
    written = sum(path.read_text("utf-8").count("\n@kernel\n") for path in (ROOT / "adapter").rglob("*.py"))
    assert run_python("import adapter; print(len(adapter.compiler.jit.KERNELS))") == f"{written}\n"


def test_a_child_can_compile_after_a_fork_during_a_compilation():
    begun = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            begun.set()
            kernel(product)((1, 2), False, 1.0)

    def child():
        assert kernel(total)(X, 0) == 6

    (thread := threading.Thread(target=compile_slowly)).start()
    begun.wait()
    in_child(child, seconds=60)
    thread.join()
