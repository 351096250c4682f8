"""The libraries whose own tests are watched, each from its source distribution."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness import ONE_THREAD, TORCHGATE, Project, cost_of

ROOT = Path(__file__).resolve().parents[2]
# Downloads and drawn edits are kept here from one run to the next.
KEPT = Path(os.environ.get("SUITES_FOLDER", ROOT / ".venv/suites"))
WITH_TORCHVISION = str(ROOT / ".venv-newest/bin/python")
# What the libraries need, and the development environment lacks.
REQUIREMENTS = [
    "accelerate==1.16.0",
    "expecttest",
    "jaxtyping",
    "wadler_lindig",
    "linear_operator==0.6.1",
    "scikit-learn",
    "joblib",
    "threadpoolctl",
    "narwhals",
]


class Library(NamedTuple):
    name: str
    version: str
    package: str
    tests: list
    faults: int = 0
    commits: int = 0  # that may hold them
    python: str = sys.executable

    def checkout(self, folder):
        """Commits the library in an empty folder."""
        self.copy_to(folder)
        project = Project(folder)
        project.commit()
        return project

    def copy_to(self, folder):
        shutil.copytree(self.sources(), folder, dirs_exist_ok=True)
        (folder / ".gitignore").write_text("__pycache__\n.pytest_cache\ntorchgate-out\n")

    def sources(self):
        folder = KEPT / f"{self.name}-{self.version}"
        if not folder.exists():
            wanted = f"{self.name}=={self.version}"
            pip("download", "--no-binary", self.name, "--dest", KEPT, wanted)
            shutil.unpack_archive(f"{folder}.tar.gz", KEPT)
        return folder

    def alone(self, project):
        command = [self.python, "-m", "pytest", "-q", *self.tests]
        return cost_of(command, project.folder, **variables(project))

    def compare(self, project, *options):
        """Returns the cost of comparing the working tree with its commit, and the results."""
        options = ["--base", "HEAD", "--python", self.python, *options]
        command = [TORCHGATE, "compare", *options, "--", "pytest", "-q", *self.tests]
        cost = cost_of(command, project.folder, **variables(project))
        [case] = project.cases()
        assert not case["measurement"].get("failure"), case["measurement"]
        return cost, case["measurement"]["script"]

    def witness(self, project, task, *arguments):
        script = Path(__file__).with_name("witness.py")
        command = [self.python, script, task, self.package, *map(str, arguments), "--", *self.tests]
        own = os.environ | variables(project)
        done = subprocess.run(command, cwd=project.folder, env=own, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr

    def plan(self, project, seed):
        file = KEPT / f"{self.name}-{seed}.json"
        if not file.exists():
            self.witness(project, "draw", seed, self.faults, self.commits, file)
        return json.loads(file.read_text())


def pip(command, *words):
    subprocess.run([sys.executable, "-m", "pip", command, "-q", "--no-deps", *words], check=True)


def variables(project):
    packages = KEPT / "site-packages"
    if not packages.exists():
        pip("install", "--target", packages, *REQUIREMENTS)
    search_path = os.pathsep.join([str(project.folder / "src"), str(packages)])
    return ONE_THREAD | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": ""}


def files(pattern, names):
    return [pattern.format(name) for name in names.split()]


TIMM = Library(
    "timm",
    "1.0.32",
    "timm",
    [
        *files("tests/test_{}.py", "layers layers_drop layers_pool layers_pos_embed"),
        "tests/test_optim.py::test_optimizer_tensor_lr",
        "-k",
        "not (test_attn2d or test_mqa or kron or matches_legacy or rope_aug)",  # the slowest
    ],
    faults=40,
    commits=3,
    python=WITH_TORCHVISION,
)
# Its other tests download models. Its own options would measure the coverage.
PEFT = Library(
    "peft",
    "0.22.0",
    "src/peft",
    [
        "--override-ini=addopts=",
        # A fault that raises in `__del__` would crash Python 3.11 inside pytest's own reports.
        *("--tb=native", "-pno:unraisableexception"),
        *files("tests/test_{}.py", "bdlora deft frod osf pvera randlora shira unilora vblora"),
        *files("tests/test_{}.py", "velora vera"),
    ],
    faults=20,
    commits=3,
)
GPYTORCH = Library(
    "gpytorch",
    "1.15.2",
    "gpytorch",
    [
        *files("test/{}", "constraints distributions means mlls priors"),
        *files(
            "test/kernels/test_{}_kernel.py",
            "arc cosine cylindrical grid hamming inducing_point linear matern periodic "
            "piecewise_polynomial polynomial rbf rff rq scale spectral_delta",
        ),
        *files("test/kernels/test_{}_kernel_grad.py", "matern52 polynomial rbf"),
        *files(
            "test/likelihoods/test_{}_likelihood.py", "bernoulli beta laplace softmax student_t"
        ),
        *files("test/functions/test_{}.py", "log_normal_cdf rbf_covariance"),
        *files("test/utils/test_{}.py", "grid interpolation quadrature"),
    ],
    faults=40,
    commits=3,
)
LIBRARIES = [TIMM, PEFT, GPYTORCH]

_MODELS = "tests/test_models.py::test_model_{}[{}-{{}}]"
_FORWARD, _BACKWARD = _MODELS.format("forward", 1), _MODELS.format("backward", 2)

# Each has the tests of what it edits that need no download, and comes with the version before it.
RELEASES = [
    (
        TIMM._replace(
            tests=[
                *files("tests/test_{}.py", "layers_pool data"),
                *files(_FORWARD, "hgnetv2_b0 levit_128s pit_ti_224 tiny_vit_5m_224"),
                *files(_FORWARD, "efficientvit_m0"),
                *files(_BACKWARD, "hgnetv2_b0 efficientformerv2_s0"),
            ]
        ),
        "1.0.31",
    ),
    (
        GPYTORCH._replace(
            tests=[
                *GPYTORCH.tests,
                *files("test/kernels/test_{}_kernel.py", "constant"),
                *files("test/variational/test_{}.py", "variational_strategy"),
                *files("test/models/test_{}.py", "exact_gp"),
            ]
        ),
        "1.15.1",
    ),
]


class Timed(NamedTuple):
    """A suite with two functions: one that a tenth of its tests run, and one that all do."""

    library: Library
    tenth: tuple
    every: tuple


_SMALL_MODELS = (
    "convnext_atto convnext_tiny resnet18 resnet50 densenet121 efficientnet_b0 mobilenetv2_100 "
    "regnety_008 vit_tiny_patch16_224 vit_small_patch16_224 deit_tiny_patch16_224 mixer_s16_224 "
    "swin_tiny_patch4_window7_224 levit_128s poolformer_s12 pvt_v2_b0 xcit_nano_12_p16_224 "
    "ghostnet_100 edgenext_xx_small mobilevit_xs"
)
_LARGER_MODELS = (
    "convnext_small convnext_base resnet101 wide_resnet50_2 densenet161 efficientnet_b4 "
    "resnext101_32x4d regnety_160 vit_base_patch16_224 vit_base_patch32_224 deit_base_patch16_224 "
    "mixer_b16_224 swin_base_patch4_window7_224 beit_base_patch16_224 poolformer_m36 pvt_v2_b4 "
    "xcit_small_24_p16_224 cait_s24_224 twins_svt_base pit_b_224"
)
TIMED = [
    *(
        Timed(
            TIMM._replace(tests=files(_FORWARD, models) + files(_BACKWARD, models)),
            ("timm/models/convnext.py", "ConvNeXtBlock.forward"),
            ("timm/models/_factory.py", "create_model"),
        )
        for models in (_LARGER_MODELS, _SMALL_MODELS)
    ),
    Timed(
        GPYTORCH._replace(
            tests=[
                *files("test/{}", "kernels likelihoods means models lazy"),
                "--ignore=test/kernels/keops",
                "--ignore=test/kernels/test_spectral_mixture_kernel.py",
            ]
        ),
        ("gpytorch/kernels/matern_kernel.py", "MaternKernel.forward"),
        ("gpytorch/module.py", "Module.__init__"),
    ),
]
