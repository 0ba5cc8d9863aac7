"""Builds the Cython modules. HASHFOLD_BUILD=sanitize or collide makes a build for testing."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

MODE = os.environ.get("HASHFOLD_BUILD", "release")
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"]
XXHASH = Path(find_spec("pyarrow").origin).parent / "include/arrow/vendored/xxhash"

# Without contraction into fused multiply-adds, floats round alike on Arm and x86-64.
compile_args = ["-O3", "-g0", "-fno-strict-aliasing", "-ffp-contract=off"]
compile_args += ["-Wno-sign-compare", "-Wno-unused-function"]  # noise from generated code
link_args = []
if MODE == "sanitize":
    compile_args += ["-O1", "-g", *SANITIZERS]
    link_args += SANITIZERS
if sys.platform == "win32":
    compile_args = ["/O2"]

extensions = [
    Extension(
        ".".join(path.relative_to("src").with_suffix("").parts),
        [path.as_posix()],
        include_dirs=[numpy.get_include(), str(XXHASH)],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("XXH_INLINE_ALL", "1"),
            ("HASHFOLD_COLLIDE", str(int(MODE == "collide"))),
        ],
        extra_compile_args=compile_args,
        extra_link_args=link_args,
    )
    for path in sorted(Path("src").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir=f"build/{MODE}",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": MODE == "sanitize",
            "initializedcheck": MODE == "sanitize",
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
