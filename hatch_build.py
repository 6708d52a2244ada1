"""Stamps a wheel or an sdist with its commit and the time, for `longhaul.build` to read."""

import json
import os
import runpy
import tempfile
import time
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGE = "services/longhaul"


class Stamp(BuildHookInterface):
    def initialize(self, version, build_data):
        build = runpy.run_path(str(Path(self.root, _PACKAGE, "build.py")))
        self._folder = tempfile.TemporaryDirectory()
        # A checkout asks git when it runs, and a wheel made from an sdist keeps the sdist's stamp.
        if version == "editable" or build["STAMP"].is_file():
            return
        commit = os.environ.get("LONGHAUL_BUILD_COMMIT") or build["last_commit"]()[0]
        seconds = float(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
        file = Path(self._folder.name, build["STAMP"].name)
        file.write_text(json.dumps(build["stamp"](commit, seconds)))
        package = _PACKAGE if self.target_name == "sdist" else "longhaul"
        build_data["force_include"][str(file)] = f"{package}/{file.name}"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
