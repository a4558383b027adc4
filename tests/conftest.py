from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def smollm2():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.s*"]))
    except OSError as error:
        pytest.skip(f"cannot fetch the model: {error}")
