"""What every benchmark prints: Markdown tables, and the machine that measured them."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version

import cpuinfo
import faiss
import psutil
from threadpoolctl import threadpool_info


def markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    """One column for each key of any row, in the order met. A missing cell is empty."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines: list[Sequence[object]] = [
        columns,
        ["---"] * len(columns),
        *([row.get(column, "") for column in columns] for row in rows),
    ]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def figure(value: float) -> str:
    """A measurement to about three digits: 0.21, 4.57, 45.7, 4,570."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def describe_machine(packages: Iterable[str] = ()) -> str:
    """The processor, the SIMD and BLAS kernels in use, and the versions of the core and of `packages`."""
    names = dict.fromkeys(["numpy", "numba", "faiss-cpu", *packages])
    kernels = {library["architecture"] for library in threadpool_info() if "architecture" in library}
    return (
        f"{cpuinfo.get_cpu_info().get('brand_raw', platform.machine())}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}. "
        f"FAISS SIMD: {faiss.SIMDConfig.get_level_name()}. OpenBLAS kernels: {', '.join(sorted(kernels))}. "
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in names)}."
    )
