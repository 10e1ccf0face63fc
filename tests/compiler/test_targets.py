import re
from pathlib import Path

import pytest

from adapter.compiler import isa
from adapter.compiler.targets import ARM_CLASSES, X86_CLASSES, class_of

SANDY_BRIDGE = {"avx", "crc32", "cx16", "popcnt", "sahf", "sse2", "sse3", "sse4.1", "sse4.2", "ssse3", "xsave"}
HASWELL = SANDY_BRIDGE | {"aes", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
SKYLAKE_X = HASWELL | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


@pytest.mark.parametrize(
    ("features", "place"),
    [
        (SKYLAKE_X | {"avx512vnni", "avxvnni", "avx512vbmi"}, 0),
        (SKYLAKE_X, 1),
        (HASWELL | {"avxvnni"}, 2),
        (HASWELL, 3),
        (HASWELL | {"avx512f", "avx512cd"}, 3),
    ],
    ids=["Sapphire Rapids", "Skylake-X", "Alder Lake", "Haswell", "Knights Landing"],
)
def test_a_processor_gets_the_best_class_that_it_can_run(features, place):
    assert class_of(features, X86_CLASSES) == X86_CLASSES[place]


@pytest.mark.parametrize("features", [SANDY_BRIDGE, HASWELL - {"movbe"}])
def test_an_old_or_partly_hidden_processor_is_in_no_class(features):
    assert class_of(features, X86_CLASSES) is None


def test_every_arm_processor_is_in_a_class():
    assert [class_of(features, ARM_CLASSES) for features in ({"neon", "dotprod"}, set())] == ARM_CLASSES


def test_every_feature_that_the_instructions_ask_about_is_in_a_class():
    asked = set(re.findall(r'"([\w.]+)" in FEATURES', Path(isa.__file__).read_text("utf-8")))
    assert "dotprod" in asked and asked <= set().union(*(target.enabled for target in X86_CLASSES + ARM_CLASSES))
