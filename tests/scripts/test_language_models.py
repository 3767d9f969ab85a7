"""The two published language models, against the transformers library."""

import itertools
import re

import gpt2_sample
import minilm_classifier
import numpy as np
import pytest
from published import fetch

import toolkit as tk

pytestmark = pytest.mark.slow
GPT2, MINILM = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"


def reference(kind, name):
    transformers = pytest.importorskip("transformers")
    try:
        fetch(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    return getattr(transformers, kind).from_pretrained(name).eval()


def test_gpt2_gives_the_references_logits_and_greedy_text(torch, capsys):
    theirs, ours = reference("GPT2LMHeadModel", GPT2), gpt2_sample.load(GPT2)
    prompt = [464, 3139, 286, 4881, 318]  # "The capital of France is"
    stream = gpt2_sample.generate(ours, prompt, 0, 40, np.random.default_rng(0))
    tokens = prompt + list(itertools.islice(stream, 12))
    expected = theirs(torch.tensor([tokens])).logits[0].detach().numpy()
    assert tokens[5:] == expected[4:-1].argmax(axis=1).tolist()
    cache = None
    for part in (slice(0, 5), slice(5, 6), slice(6, 17)):
        logits, cache = ours.forward([tokens[part]], np.arange(17)[part], cache)
        np.testing.assert_allclose(logits[0], expected[part.stop - 1], rtol=0, atol=1e-3)
    gpt2_sample.main(["The capital of France is", "--tokens", "3", "--temperature", "0"])
    assert capsys.readouterr().out == "The capital of France is the capital of\n"


def test_minilm_gives_the_references_embeddings_and_then_learns(torch, tmp_path, capsys):
    theirs, ours = reference("BertModel", MINILM), minilm_classifier.load(MINILM).eval()
    texts = np.array(["A short one.", "And a rather longer sentence, which makes the other pad."])
    ((tokens, _),) = minilm_classifier.batches(
        minilm_classifier.load_tokenizer(MINILM), texts, texts
    )
    mask = torch.tensor(tokens > 0)
    states = theirs(torch.tensor(tokens), mask).last_hidden_state * mask[..., None]
    expected = (states.sum(1) / mask.sum(1, keepdim=True)).detach()
    np.testing.assert_allclose(ours.forward(tokens), expected, rtol=0, atol=1e-5)

    words = {
        "animal": "cat dog horse otter tiger sheep goat whale fox rabbit eagle mouse",
        "tool": "hammer saw drill wrench chisel pliers axe shovel rake screwdriver file clamp",
    }
    frames = ["I saw a {}", "where is the {}?", "that {} over there is old", "my {}"]
    rows = [
        f"{f.format(w)},{kind}" for kind, ws in words.items() for w in ws.split() for f in frames
    ]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    minilm_classifier.main([str(tmp_path / "texts.csv"), "--save", str(tmp_path / "out")])
    assert float(re.search(r"accuracy: ([\d.]+)", capsys.readouterr().out)[1]) > 90
    assert tk.load(tmp_path / "out", None) == {"classes": ["animal", "tool"]}
