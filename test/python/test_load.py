"""moe_mlir.load, the cache and the Hub, without PyTorch."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import moe_mlir
from cases import FAMILIES, ROOT, TARGETS, Case, count_threads
from moe_mlir import Array, cuda, progress
from moe_mlir.array import get_numpy_dtype
from moe_mlir.manifest import DTYPES, Manifest
from moe_mlir.runtime import read_manifest

QWEN3 = Case("qwen3_moe")


@pytest.fixture(scope="module")
def layer():
    return moe_mlir.load(QWEN3.folder, layer=QWEN3.layer, target="cpu")


class Foreign:
    """A tensor of an unknown framework, which has nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


# One for each kind of input and weight. test/e2e has all the families, with the same loader.
KINDS = ["deepseek_v3", "deepseek_v4", "gpt_oss_mxfp4", "qwen3_moe", "qwen3_moe_fp8"]


@pytest.mark.parametrize("family", [family for family in FAMILIES if family in KINDS])
def test_conformance(family, device):
    case = Case(family)
    layer = moe_mlir.load(case.folder, layer=case.layer, target=TARGETS[device])
    inputs = {name: Foreign(Array.view(x).to(layer.device)) for name, x in case.inputs.items()}
    case.check(layer(**inputs).numpy())


def test_default_target(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    script = "import sys, moe_mlir; print(moe_mlir.load(sys.argv[1]).manifest.target)"
    command = [sys.executable, "-c", script, QWEN3.folder]
    printed = subprocess.check_output(command, text=True, env=os.environ | hidden)
    assert printed.strip() == TARGETS[device]


def test_a_gpu_gets_the_latest_target_that_it_runs():
    capabilities = [(7, 5), (8, 0), (8, 7), (8, 9), (9, 0), (10, 3), (11, 0), (12, 1)]
    targets = [None, "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_100", "sm_120"]
    assert [cuda.choose_target(*capability) for capability in capabilities] == targets


@pytest.mark.parametrize(
    ("name", "multiprocessors", "khz", "bits", "expected"),
    [
        ("H100 80GB HBM3", 132, 2619000, 5120, "multiprocessors=132,bandwidth=3200"),
        ("H200", 132, 3201000, 6016, "multiprocessors=132,bandwidth=4550"),
        ("H20", 78, 2619000, 6144, "multiprocessors=78,bandwidth=3800,tensor-rate=140"),
    ],
)
def test_schedules_are_for_the_gpu_that_is_there(
    name, multiprocessors, khz, bits, expected, monkeypatch
):
    def name_device(_, buffer, *rest):
        buffer.value = f"NVIDIA {name}".encode()

    attributes = {16: multiprocessors, 36: khz, 37: bits, 75: 9, 76: 0}
    monkeypatch.setattr(cuda, "_get_attribute", lambda device, key: attributes[key])
    monkeypatch.setattr(cuda, "_query", lambda *arguments: 1)
    monkeypatch.setattr(cuda, "_call", name_device)
    assert cuda.describe_device("sm_90a") == expected
    assert cuda.describe_device("sm_80") is None


def test_an_earlier_gpus_ptx_runs_on_any_gpu(device):
    if device == "cpu":
        with pytest.raises(ValueError, match="is for sm_80, but the device is cpu"):
            moe_mlir.load(QWEN3.folder, device=device, target="sm_80", ptxas="none")
        return
    layer = moe_mlir.load(QWEN3.folder, device=device, target="sm_80", ptxas="none")
    QWEN3.check(layer(Foreign(Array.view(QWEN3.x).to(layer.device))).numpy())


def test_numpy_shapes_and_strides(layer):
    x = QWEN3.x
    output = layer(x)
    assert (type(output), output.dtype) == (np.ndarray, x.dtype)
    QWEN3.check(output)
    misaligned = np.empty(x.size + 1, x.dtype)[1:].reshape(x.shape)
    misaligned[:] = x
    for take in (
        lambda a: a[:0],
        lambda a: a[3],
        lambda a: a[::-2],
        lambda a: a[:6].reshape(2, 3, -1),
        np.asfortranarray,
    ):
        assert np.array_equal(layer(take(x)), take(output))
        assert np.array_equal(layer(take(misaligned)), take(output))


def test_jax(device):
    jax = pytest.importorskip("jax")
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs a JAX with CUDA")
    x = jax.device_put(QWEN3.x, jax.devices(device)[0])
    output = moe_mlir.load(QWEN3.folder, layer=QWEN3.layer, device=device)(x)
    assert isinstance(output, jax.Array)
    assert output.devices() == x.devices()
    QWEN3.check(output)


def test_weights_are_shared_and_kept_alive(layer):
    weights = {name: weight.numpy().copy() for name, weight in layer.weights.items()}
    shared = moe_mlir.Layer(layer.path, weights)
    down = weakref.ref(weights["down"])
    exported = np.from_dlpack(Array.view(weights["down"].view(np.float16)))
    assert exported.ctypes.data == down().ctypes.data
    del weights
    gc.collect()
    QWEN3.check(shared(QWEN3.x))
    down()[:] = 0
    assert not shared(QWEN3.x).any()
    del shared
    gc.collect()
    assert down() is not None
    del exported
    gc.collect()
    assert down() is None


def test_dlpack_keeps_types_and_strides():
    for dtype in DTYPES:
        whole = np.arange(24, dtype=np.uint8).repeat(8).view(get_numpy_dtype(dtype)).reshape(4, -1)
        for part in whole, whole[1:, ::2], whole.T, whole[2, :1].reshape(()):
            view = Array.view(Foreign(Array.view(part)))
            assert (view.dtype, view.address) == (dtype, part.ctypes.data)
            assert (view.strides is None) == part.flags.c_contiguous
            assert view.numpy().tobytes() == part.tobytes()
    with pytest.raises(TypeError, match="which no layer takes"):
        Array.view(Foreign(np.zeros(3, np.int16)))


def test_a_capsule_that_nobody_takes_frees_its_tensor():
    tensor = np.zeros(3, np.float32)
    alive, capsule = weakref.ref(tensor), Array.view(tensor).__dlpack__()
    del tensor
    assert alive() is not None
    del capsule
    assert alive() is None


def test_wide_ids_do_not_wrap():
    layer = moe_mlir.load(QWEN3.folder, target="cpu", routing="ids")
    ids = np.full((2, QWEN3.config["num_experts_per_tok"]), -1)
    ids[:, 0] = [3, 2**32 + 3]
    output = layer(QWEN3.x[:2], topk_weights=np.ones(ids.shape), topk_ids=ids)
    assert output.any(axis=1).tolist() == [True, False]


def test_a_library_that_is_replaced(layer, tmp_path):
    path = shutil.copy(layer.path, tmp_path / "layer.so")
    QWEN3.check(moe_mlir.load(path, weights=QWEN3.folder, layer=QWEN3.layer)(QWEN3.x))
    shutil.copy(moe_mlir.compile(QWEN3.folder, target="cpu", routing="ids"), path)
    assert len(moe_mlir.load(path, weights=QWEN3.folder).manifest.inputs) == 3


def test_a_path_that_the_loader_would_expand(layer, tmp_path):
    (tmp_path / "$LIB").mkdir()
    other = moe_mlir.compile(QWEN3.folder, target="cpu", routing="ids")
    for inputs, library in (1, layer.path), (3, other):
        path = shutil.copy(library, tmp_path / "$LIB" / f"{inputs}.so")
        assert len(read_manifest(path).inputs) == inputs


def test_bad_calls(layer):
    x = QWEN3.x
    with pytest.raises(TypeError, match="'hidden_states' is f32, but the layer takes bf16"):
        layer(x.astype(np.float32))
    with pytest.raises(ValueError, match=r"shape \[2, 63\], but the layer takes rows of \[64\]"):
        layer(x[:2, 1:])
    with pytest.raises(TypeError, match="is a list, which has no __dlpack__"):
        layer([1.0])
    with pytest.raises(TypeError, match=r"inputs \['hidden_states'\], but was given \['x'\]"):
        layer(x=x)
    weights = {name: weight.numpy() for name, weight in layer.weights.items()}
    with pytest.raises(ValueError, match=r"'gate' is bf16 \[15, 64\], but .* bf16 \[16, 64\]"):
        moe_mlir.Layer(layer.path, weights | {"gate": weights["gate"][1:]})
    with pytest.raises(ValueError, match="'gate' must be dense"):
        moe_mlir.Layer(layer.path, weights | {"gate": weights["gate"][::-1]})


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("./no/such/model", {}, FileNotFoundError, "no/such/model: no such file"),
        (QWEN3.folder, {"layer": 99}, moe_mlir.CompileError, "99"),
        (QWEN3.folder, {"chunk_sise": 4}, moe_mlir.CompileError, "--chunk-sise"),
        (QWEN3.folder, {"device": "cuda"}, ValueError, "for cpu, but the device is cuda"),
        (QWEN3.folder, {"device": "mps"}, ValueError, "the device is 'mps'"),
        (QWEN3.folder, {"weights": Case("mixtral").folder}, moe_mlir.CheckpointError, "mixtral"),
        (QWEN3.config, {}, TypeError, r"takes the weights \['gate', 'gate_up', 'down'\]"),
    ],
)
def test_bad_loads(source, options, error, message):
    with pytest.raises(error, match=message):
        moe_mlir.load(source, target="cpu", **options)


def test_a_truncated_library_is_refused(tmp_path):
    library = moe_mlir.compile(Case("mixtral").folder, target="cpu")
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"cut\.so: is truncated: it has 5000 bytes"):
        moe_mlir.load(tmp_path / "cut.so")


def test_cache(empty_cache, tmp_path, monkeypatch):
    source = Path(shutil.copy(ROOT / "examples/tiny_layer.mlir", tmp_path))
    commands = []
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: commands.append(c) or run(c, **k))

    def compile(**options):
        return moe_mlir.compile(source, target="cpu", **options)

    # Each thread opens the lock for itself, as a process would.
    with ThreadPoolExecutor(4) as pool:
        (library,) = {*pool.map(lambda _: compile(), range(4))}
    assert len(commands) == 1
    assert library.is_relative_to(empty_cache)
    assert library.with_suffix(".h").exists()

    whole = library.read_bytes()
    library.write_bytes(whole[:100])
    assert compile().read_bytes() == whole

    others = {compile(chunk_size=8)}
    source.write_text(source.read_text().replace("softmax", "sigmoid"))
    others.add(compile())
    monkeypatch.setattr(moe_mlir.compiler, "_identify", lambda program: b"a later version")
    others.add(compile())
    assert len(others - {library}) == 3


def test_the_cache_follows_the_assembler(empty_cache, tmp_path, monkeypatch):
    source = ROOT / "examples/tiny_layer.mlir"
    monkeypatch.setenv("MOE_PTXAS", "none")
    assert moe_mlir.compile(source, target="sm_90a").exists()
    (tmp_path / "ptxas").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "ptxas").chmod(0o755)
    for name, message in ("ptxas", "failed with status 3"), ("missing", "is not a program"):
        monkeypatch.setenv("MOE_PTXAS", str(tmp_path / name))
        with pytest.raises(moe_mlir.CompileError, match=message):
            moe_mlir.compile(source, target="sm_90a")


def test_layers_of_one_structure_share_a_library():
    first, second = (moe_mlir.load(Case("mixtral").folder, layer=i, target="cpu") for i in (0, 1))
    assert first.path == second.path
    assert not np.array_equal(first.weights["down"].numpy(), second.weights["down"].numpy())


def test_hub_gives_only_the_shards_needed(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    case = Case("qwen2_moe")
    snapshot = tmp_path / "snapshots/abc123"
    snapshot.mkdir(parents=True)
    fetched = []

    def download(hub_id, file, revision):
        assert (hub_id, revision) == ("some/model", "abc123" if fetched else "v2")
        if not (case.folder / file).exists():
            raise hub.errors.EntryNotFoundError(file)
        fetched.append(file)
        return shutil.copy(case.folder / file, snapshot)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    case.check(moe_mlir.load("some/model", layer=case.layer, target="cpu", revision="v2")(case.x))
    index = (case.folder / "model.safetensors.index.json").read_text()
    needed = {
        line.split('"')[3] for line in index.splitlines() if f".layers.{case.layer}.mlp." in line
    }
    assert len(needed) < len(list(case.folder.glob("model-*")))
    assert sorted(fetched) == sorted(["config.json", "model.safetensors.index.json", *needed])

    def lose_connection(*arguments, **options):
        raise ConnectionError("lost")

    (snapshot / needed.pop()).unlink()
    monkeypatch.setattr(hub, "hf_hub_download", lose_connection)
    model = moe_mlir.hub.Model(snapshot, "some/model")
    monkeypatch.setattr(moe_mlir.hub.Model, "find", lambda *arguments: model)
    with pytest.raises(ConnectionError, match="lost"):
        moe_mlir.load("some/model", layer=case.layer, target="cpu")


def test_every_hub_request_has_the_revision_subfolder_and_token(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def download(hub_id, file, revision, token):
        assert (revision, token, Path(file).parent) == ("v2", "secret", Path("text"))
        path = tmp_path / hub_id / file
        if not (QWEN3.folder / path.name).exists():
            raise hub.errors.EntryNotFoundError(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(QWEN3.folder / path.name, path)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    options = {"target": "cpu", "revision": "v2", "token": "secret", "subfolder": "text"}
    QWEN3.check(moe_mlir.load("some/base", weights="some/tuned", **options)(QWEN3.x))
    moe_mlir.compile("some/other", **options)
    with pytest.raises(ValueError, match="no model comes from the Hub, so none has a revision"):
        moe_mlir.load(QWEN3.folder, target="cpu", revision="v2")


def test_a_library_knows_its_layer_or_claims_none():
    case = Case("mixtral")
    first, second = (moe_mlir.load(case.folder, layer=i, target="cpu") for i in (0, 1))
    compiled = moe_mlir.load(
        moe_mlir.compile(case.folder, layer=1, target="cpu"), weights=case.folder
    )
    assert np.array_equal(compiled(case.x), second(case.x))
    assert first.path == second.path
    with pytest.raises(moe_mlir.CheckpointError, match="layer"):
        moe_mlir.load(second.path, weights=case.folder)


def test_a_deleted_layer_ends_its_threads():
    library = moe_mlir.compile(QWEN3.folder, target="cpu", chunk_size=77)
    moe_mlir.load(library, weights=QWEN3.folder, num_threads=1)(QWEN3.x)
    before = count_threads()
    layer = moe_mlir.load(library, weights=QWEN3.folder, num_threads=5)
    QWEN3.check(layer(QWEN3.x))
    assert count_threads() >= before + 4
    del layer
    assert count_threads() <= before


def test_a_prebuilt_library_needs_no_cache(layer, tmp_path, monkeypatch):
    path = shutil.copy(layer.path, tmp_path / "layer.so")
    monkeypatch.setenv("MOE_MLIR_CACHE", "/dev/null/cache")
    in_memory = moe_mlir.load(path, weights=QWEN3.folder, layer=QWEN3.layer)
    QWEN3.check(in_memory(QWEN3.x))
    pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="to save or export the layer, set MOE_MLIR_CACHE"):
        pickle.dumps(in_memory.module())


def test_progress(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 100)
    with progress.show("short work"):
        pass
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.show("long work"):
        while not (printed := capsys.readouterr().err):
            time.sleep(0.01)
    assert printed.startswith("moe-mlir: long work")


@pytest.mark.parametrize(("name", "ranks"), [("plain", 1), ("quantized", 1), ("sharded", 4)])
def test_stored_manifests(name, ranks):
    file = ROOT / f"test/Compatibility/Inputs/v1/{name}.json"
    manifest = Manifest.parse(file.read_text())
    assert manifest.num_ranks == ranks
    assert {"gate", "gate_up", "down"} <= {weight.name for weight in manifest.weights}
