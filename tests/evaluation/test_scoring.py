import numpy as np
import open_clip
import pytest
import torch

from adapter.encoders import ClipEncoder
from adapter.evaluation import Embeddings, evaluate, sweep
from adapter.mask import DimensionMask
from tests import tiny_models as tiny

rng = np.random.default_rng(0)
MIXING = rng.normal(size=(12, 40))
CENTRES = rng.normal(size=(7, 12))
LABELS = rng.choice(7, 300, p=np.arange(1, 8) / 28)
IMAGES = (CENTRES[LABELS] + 1.5 * rng.normal(size=(300, 12))) @ MIXING
PROMPTS = (CENTRES[:, None] + rng.normal(size=(7, 3, 12))) @ MIXING
CAPTION_IMAGE = np.sort(np.r_[np.arange(300), rng.integers(0, 300, 400)])
CAPTIONS = IMAGES[CAPTION_IMAGE] + 9 * rng.normal(size=(700, 40))
DATA = Embeddings(IMAGES, LABELS, PROMPTS, CAPTIONS, CAPTION_IMAGE)
MASK = DimensionMask.from_weights(MIXING, 25)


class Identity:
    encode_image = encode_text = staticmethod(lambda x: x)


def test_retrieval_recall_equals_clip_benchmarks():
    retrieval = pytest.importorskip("clip_benchmark.metrics.zeroshot_retrieval")
    captions = [np.flatnonzero(i == CAPTION_IMAGE).tolist() for i in range(300)]
    batches = [(torch.tensor(IMAGES[i : i + 50]), captions[i : i + 50]) for i in range(0, 300, 50)]
    theirs = retrieval.evaluate(Identity, batches, lambda rows: torch.tensor(CAPTIONS[rows]), "cpu", False, [1, 5, 10])
    ours = evaluate(DATA)
    assert len(theirs) == 6 and all(0.1 < value < 0.99 for value in theirs.values())
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


def test_zero_shot_scores_equal_clip_benchmarks():
    theirs = pytest.importorskip("clip_benchmark.metrics.zeroshot_classification")
    classifier = theirs.zero_shot_classifier(Identity, torch.tensor, range(7), dict(enumerate(PROMPTS)), "cpu", False)
    batches = [(torch.tensor(IMAGES), torch.tensor(LABELS))]
    logits, labels = theirs.run_classification(Identity, classifier, batches, "cpu", False)
    ours = evaluate(DATA)
    assert 0.3 < ours["accuracy"] == (logits.argmax(1) == labels).sum().item() / 300 < 0.95
    assert ours["mean_per_class_recall"] == pytest.approx(theirs.balanced_accuracy_score(labels, logits.argmax(1)))


def test_a_pruned_model_scores_in_clip_benchmark_as_its_mask_does_here():
    retrieval = pytest.importorskip("clip_benchmark.metrics.zeroshot_retrieval")
    model = tiny.new_open_clip()
    mask = DimensionMask.from_model(model, 12)
    images, captions = [tiny.noise_image(i) for i in range(40)], [f"photo {i}" for i in range(40)]
    batch = (torch.stack([*map(open_clip.image_transform(32, is_train=False), images)]), [[c] for c in captions])
    tokenizer = open_clip.SimpleTokenizer(context_length=16)
    theirs = retrieval.evaluate(mask.prune(model), [batch], tokenizer, "cpu", False, [1, 5, 10])
    encoder = ClipEncoder(model)
    data = Embeddings(encoder.encode_images(images), captions=encoder.encode(captions), caption_image=range(40))
    assert {name: evaluate(data, mask)[name] for name in theirs} == pytest.approx(theirs)


def test_neighbours_kept_leaves_each_query_out_of_its_own_results():
    def neighbours(x):
        scores = x @ x.T
        np.fill_diagonal(scores, -np.inf)
        return map(set, np.argsort(-scores)[:, :10])

    shared = [len(a & b) for a, b in zip(neighbours(DATA.images), neighbours(MASK.apply(DATA.images)), strict=True)]
    assert evaluate(DATA, MASK)["neighbours_kept"] == pytest.approx(np.mean(shared) / 10, abs=1e-3)


def test_a_sweep_sets_each_mask_beside_the_full_model_and_random_masks():
    rows = sweep(DATA, {"mine": MASK}, [25, 0, 5], draws=3)
    names = ["random", "mine", "mine, folded"]
    assert [(row.dropped, row.mask) for row in rows] == [(0, "full"), *((n, m) for n in (5, 25) for m in names)]
    full, _, short, _, random, plain, folded = rows
    assert (full.scores, plain.scores) == (evaluate(DATA), evaluate(DATA, MASK))
    assert short.scores == evaluate(DATA, DimensionMask(40, MASK.dropped[:5]))
    assert random.spread["neighbours_kept"] > 0
    assert plain.scores["neighbours_kept"] < 0.8 < 0.95 < folded.scores["neighbours_kept"]


def test_a_fold_is_never_scored_on_an_image_that_it_was_fitted_to():
    """A fold reproduces a sample with fewer rows than kept dimensions, so a leak would score near 1."""
    rng = np.random.default_rng(1)
    images = rng.normal(size=(60, 400))
    data = Embeddings(images, captions=images + 5 * rng.normal(size=(60, 400)), caption_image=range(60))
    masks = {"mask": DimensionMask(400, range(320))}
    honest, leaked = (sweep(data, masks, [320], draws=2, fold_sample=s)[-1].scores for s in (None, images))
    assert honest["image_retrieval_recall@1"] < 0.5 < 0.8 < leaked["image_retrieval_recall@1"]


def test_saved_embeddings_score_the_same(tmp_path):
    DATA.save(tmp_path / "saved.npz")
    assert evaluate(Embeddings.load(tmp_path / "saved.npz"), MASK) == evaluate(DATA, MASK)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Embeddings(IMAGES, LABELS), "labels and prompts must be given together"),
        (lambda: Embeddings(IMAGES, LABELS + 1, PROMPTS), "labels must be 300 whole numbers from 0 to 6"),
        (lambda: Embeddings(IMAGES, captions=CAPTIONS[:, :9], caption_image=CAPTION_IMAGE), "captions must have"),
        (lambda: Embeddings(IMAGES[:1]), "at least 2"),
        (lambda: evaluate(DATA, DimensionMask(9, [1])), "takes 9 dimensions"),
        (lambda: sweep(DATA, {"mine": MASK}, [26]), "from 0 to 25, got 26"),
    ],
)
def test_inconsistent_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
