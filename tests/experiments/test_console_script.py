import json
import os
import platform
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

import keras_sinc as ks
from keras_sinc import cli
from keras_sinc.experiments.jobs import run_jobs
from keras_sinc.layers import readout, registry
from keras_sinc_cli import main, process, reproduce, settings
from keras_sinc_cli.main import COMMANDS
from tests.helpers import BACKEND

ROOT = Path(ks.__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
ENTRY_MODULE, ENTRY_FUNCTION = PROJECT["project"]["scripts"]["keras-sinc"].split(":")
SCRIPT = f"import sys, {ENTRY_MODULE}; sys.exit({ENTRY_MODULE}.{ENTRY_FUNCTION}())"
PRINT_ENVIRONMENT = """
import json, os
from keras_sinc_cli import reproduce
reproduce.run_command = lambda args: print(json.dumps(dict(os.environ)))
"""
CACHE_VARIABLES = {"JAX_COMPILATION_CACHE_DIR", "TF_XLA_FLAGS"}


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    """A temporary home directory, in an environment without the variables under test."""
    directory = tmp_path / "user's home"
    directory.mkdir()
    prefixes = ("TF_", "JAX_", "XLA_PYTHON", "GLIBC_", "KERAS_SINC", "XDG_CACHE")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("KERAS_BACKEND", BACKEND)
    return directory


def run_script(*arguments, prelude="", **variables):
    command = [sys.executable, "-c", f"{prelude}\n{SCRIPT}", *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def get_script_environment(**variables):
    result = run_script("reproduce", prelude=PRINT_ENVIRONMENT, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--help"], 0, "usage: keras-sinc"),
        (["--version"], 0, f"keras-sinc {ks.__version__}"),
        *(([name, "--help"], 0, f"usage: keras-sinc {name}") for name in COMMANDS),
        ([], 2, "required: command"),
        (["compare", "data", "--models", "gnn"], 2, "must be one of sinc"),
    ],
)
def test_parsing_imports_no_numerical_library(arguments, status, expected, home_directory):
    blocked_modules = ["keras", "jax", "tensorflow", "torch", "pandas", "numpy"]
    prelude = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))"
    result = run_script(*arguments, prelude=prelude)
    assert result.returncode == status, result.stderr
    assert expected in result.stdout + result.stderr
    assert not list(home_directory.iterdir())


@pytest.mark.any_backend
def test_choices_equal_layer_registries():
    assert tuple(registry.CONVS) == settings.CONV_NAMES
    assert readout.AGGREGATORS == settings.READOUTS


@pytest.mark.any_backend
def test_wheel_contains_entry_point():
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert ENTRY_MODULE.split(".")[0] in packages


@pytest.mark.any_backend
def test_main_does_not_change_environment(monkeypatch, home_directory):
    monkeypatch.setattr(reproduce, "run_command", lambda args: None)
    expected = dict(os.environ)
    assert cli.main(["reproduce"]) == 0
    assert dict(os.environ) == expected
    assert not list(home_directory.iterdir())


@pytest.mark.any_backend
def test_script_sets_default_variables(home_directory):
    environment = get_script_environment()
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert Path(environment["JAX_COMPILATION_CACHE_DIR"]).is_relative_to(home_directory)
    assert int(environment["JAX_COMPILATION_CACHE_MAX_SIZE"]) > 0
    assert ("GLIBC_TUNABLES" in environment) == (platform.libc_ver()[0] == "glibc")
    other_target = get_script_environment(XLA_FLAGS="--xla_cpu_max_isa=AVX")
    assert all(environment[name] != other_target[name] for name in CACHE_VARIABLES)


@pytest.mark.any_backend
def test_user_variables_take_precedence(home_directory):
    variables = dict.fromkeys([*CACHE_VARIABLES, "GLIBC_TUNABLES"], "")
    variables |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_FORCE_GPU_ALLOW_GROWTH": "false"}
    environment = get_script_environment(**variables)
    assert variables.items() <= environment.items()
    assert not list(home_directory.iterdir())


@pytest.mark.any_backend
def test_no_cache_variable_disables_caches(home_directory):
    assert not CACHE_VARIABLES & get_script_environment(KERAS_SINC_NO_CACHE="1").keys()
    assert not list(home_directory.iterdir())


@pytest.mark.any_backend
@pytest.mark.parametrize("failure", ["not a directory", "read-only", "full"])
def test_unusable_cache_directory_disables_caches(failure, home_directory, monkeypatch):
    def raise_permission_error(**_):
        raise PermissionError

    monkeypatch.setattr(os, "environ", dict(os.environ))
    if failure == "not a directory":
        home_directory.rmdir()
        home_directory.touch()
    elif failure == "read-only":  # root ignores file modes
        monkeypatch.setattr(tempfile, "TemporaryFile", raise_permission_error)
    else:
        monkeypatch.setattr(process, "MAX_CACHE_BYTES", 2**80)
    process.enable_compilation_caches()
    assert not CACHE_VARIABLES & os.environ.keys()


@pytest.mark.any_backend
def test_tensorflow_cache_is_bounded_and_named_in_unexpected_errors(home_directory, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    directory = process._create_cache_directory("tensorflow")
    for age in range(3):
        (directory / f"{age}.pb").write_bytes(bytes(40))
        os.utime(directory / f"{age}.pb", (100 - age, 100 - age))
    monkeypatch.setattr(process, "MAX_CACHE_BYTES", 100)
    monkeypatch.setattr(process, "configure_process", process.enable_compilation_caches)
    monkeypatch.setattr(reproduce, "run_command", lambda args: {}["loss"])
    monkeypatch.setattr(sys, "argv", ["keras-sinc", "reproduce"])
    with pytest.raises(KeyError) as raised:
        main.run_script()
    assert str(directory) in raised.value.__notes__[0]
    assert {path.name for path in directory.iterdir()} == {"0.pb", "1.pb"}


def get_variable(name, on_epoch):
    return os.environ.get(name)


@pytest.mark.any_backend
@pytest.mark.slow
def test_workers_allocate_gpu_memory_on_demand():
    expected = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    assert dict(run_jobs(get_variable, expected, 1, 2)) == expected
    assert not expected.keys() & os.environ.keys()


@pytest.mark.slow
def test_second_run_reuses_cache_with_equal_results_and_empty_stderr(tmp_path, home_directory):
    records, entries = [], []
    for output_directory in (tmp_path / "first", tmp_path / "second"):
        flags = ["--models", "gcn", "--seeds", 1, "--epochs", 2, "--out", output_directory]
        result = run_script("reproduce", *flags)
        assert (result.returncode, result.stderr) == (0, "")
        (record,) = json.loads((output_directory / "results.json").read_text())["runs"]
        records.append((record["train_loss"], record["balanced_accuracy"]))
        entries.append(set(home_directory.glob(f"**/keras-sinc/{BACKEND}-*/*")))
    assert records[0] == records[1]
    assert entries[0] == entries[1]
    assert bool(entries[0]) == (BACKEND != "torch")
