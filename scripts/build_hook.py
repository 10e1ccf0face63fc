"""Hatchling's build hook: compile the kernels into the wheel. An editable install compiles on first use instead."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        sys.path.insert(0, self.root)
        from adapter.compiler.build import build

        self._folder = TemporaryDirectory()  # deleted when the build ends
        build(Path(self._folder.name))
        build_data["force_include"][self._folder.name] = "adapter/compiler/compiled"
        build_data.update(pure_python=False, infer_tag=True)
