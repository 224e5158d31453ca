"""Schemathesis drives every route from the OpenAPI document, through the fast path too."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


@pytest.mark.long
def test_no_request_gets_a_5xx_or_an_undocumented_answer(start_service, connect, tmp_path):
    service = start_service()
    # The document's examples name this experiment, so they get past a 404.
    connect(service).put("/experiments/banner", json={"arms": ["red", "green", "banner"]})
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
            *("--checks", CHECKS, "--phases", "examples,coverage,fuzzing", "--max-examples", "15"),
            *("--generation-deterministic", "--suppress-health-check", "all"),
            *("--exclude-method", "DELETE"),
        ],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    assert '"level": "error"' not in service.log
