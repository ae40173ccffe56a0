import importlib.util
import sys
from pathlib import Path

import libfp4
import pytest

sys.path.append(str(Path(__file__).parents[1] / "readers"))  # for families.py

# These need the extras. tests/python/run runs the rest without them too.
WITH_TORCH = [
    "test_calibration.py",
    "test_docs.py",
    "test_evaluate.py",
    "test_models.py",
    "test_peers.py",
]
collect_ignore = [] if importlib.util.find_spec("torch") else WITH_TORCH


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """A folder with a tiny Llama that reads bytes, its quantized version, and some text."""
    import families
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("workspace")
    families.build("llama", folder / "my-model")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        folder / "my-model"
    )
    libfp4.quantize_model(folder / "my-model", folder / "my-model-nvfp4", "nvfp4")
    (folder / "test.txt").write_text((Path(__file__).parents[2] / "LICENSE").read_text())
    return folder
