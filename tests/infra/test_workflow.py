"""The GitHub Actions workflow, and what it gives its cluster."""

import subprocess

import kubernetes_validate
import yaml

from tests.infra.charts import of_kind, render
from tests.infra.containers import ROOT
from tests.programs import conda_program

KIND = ROOT / ".github/kind"


def test_it_passes_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run([conda_program("actionlint"), *workflows], capture_output=True, text=True)
    assert workflows
    assert done.returncode == 0, done.stdout


def test_its_servers_and_values_are_valid():
    for each in yaml.safe_load_all((KIND / "servers.yaml").read_text()):
        kubernetes_validate.validate(each, "1.30", strict=True)
    manifests = render(values=yaml.safe_load((KIND / "values.yaml").read_text()))
    assert of_kind(manifests, "ScaledObject")["worker-default"]["spec"]["minReplicaCount"] == 0
