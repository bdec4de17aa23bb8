# ruff: noqa: F821  (lit defines `config`)
import os
import sys

import lit.formats

config.name = "moe-mlir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "conformance", "e2e", "fuzz", "python"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.moe_binary_dir, "test")
config.environment["PATH"] = os.pathsep.join(
    [
        os.path.join(config.moe_binary_dir, "bin"),
        config.llvm_tools_dir,
        os.environ["PATH"],
    ]
)
config.substitutions.append(("%moe_binary_dir", config.moe_binary_dir))
tensors = os.path.join(config.test_source_root, "Inputs", "tensors.py")
config.substitutions.append(("%tensors", f'"{sys.executable}" "{tensors}"'))
config.substitutions.append(("%python", f'"{sys.executable}"'))
config.substitutions.append(("%moe_source_dir", config.moe_source_dir))
config.substitutions.append(("%llvm_include_dir", config.llvm_include_dir))
config.substitutions.append(("%llvm_lib_dir", config.llvm_lib_dir))
config.substitutions.append(("%xla_include_dir", config.xla_include_dir))

# Containers run as root, and have fewer cores than the tests have ranks.
config.substitutions.append(
    ("%mpirun", "mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 120")
)

# Each of these headers that is installed is a feature.
folders = [
    os.path.join(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include"),
    "/usr/include/x86_64-linux-gnu/mpi",
]
config.substitutions.append(("%real_headers", " ".join(f'-isystem "{f}"' for f in folders)))
for header in "cuda.h", "mpi.h", "nccl.h":
    if any(os.path.exists(os.path.join(folder, header)) for folder in folders):
        config.available_features.add(header)
