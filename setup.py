"""Adds the native libraries to the package that pyproject.toml describes. See docs/building.md."""

import os
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent))

from ci import libunwind, stubs
from ci.toolchain import ROOT, BuildError


class BuildWithLibraries(build_py):
    """The package works without the libraries, so only a release fails for want of them."""

    def run(self) -> None:
        super().run()
        directory = Path(ROOT if self.editable_mode else self.build_lib, "pyunwind/native/lib")
        directory.mkdir(parents=True, exist_ok=True)
        for name, install in (("the capture stub", stubs.install), ("libunwind", libunwind.install)):
            try:
                install(directory)
            except BuildError as error:
                if os.environ.get("PYUNWIND_REQUIRE_NATIVE") == "1":
                    sys.exit(f"error: cannot build {name}: {error}")
                self.warn(f"going on without {name}: {error}")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """ctypes loads the libraries, so they depend on the platform but not on the interpreter."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution, cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": AnyPythonWheel}
)
