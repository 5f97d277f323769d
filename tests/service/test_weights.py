import pytest

from cinesr.errors import ModelError
from cinesr.models.checkpoint import Comparison, find_checkpoint
from cinesr.models.registry import load_network, save_network
from cinesr.node.settings import Settings
from cinesr.node.weights import check_weights
from cinesr_service.doctor import run_checks


def checkpoint(folder, difference_db=None, held=0):
    shipped = find_checkpoint()
    comparison = difference_db and Comparison(
        shipped_sha256=shipped.sha256,
        patients=2,
        slices=8,
        difference_db=dict(zip(("2x", "noisy-2x", "3x"), difference_db, strict=True)),
        held=held,
        shipped_held=0,
    )
    card = shipped.card.model_copy(update={"comparison": comparison, "training_steps": 60})
    save_network(load_network(shipped), card, folder / "site.safetensors")
    return str(folder / "site.safetensors")


def diagnosis(folder, **settings):
    findings = run_checks(Settings(data_dir=folder, **settings))
    return next(each for each in findings if each.topic == "weights")


@pytest.mark.parametrize(
    ("difference_db", "held"), [((-0.2, -0.1, -0.1), 0), ((1, -0.6, 1), 0), ((1, 1, 1), 1)]
)
def test_a_model_that_did_worse_is_refused_unless_the_settings_allow_it(
    tmp_path, difference_db, held
):
    model = checkpoint(tmp_path, difference_db, held)
    for named in ({"model": model}, {"sender_models": {"MR2": model}}):
        with pytest.raises(ModelError, match=r"did worse than the shipped.*allow_worse_model"):
            check_weights(Settings(**named))
    assert diagnosis(tmp_path, model=model).verdict == "FAIL"
    assert diagnosis(tmp_path, model=model, allow_worse_model=True).verdict == "warn"


def test_doctor_gives_the_comparison_and_warns_where_there_is_none(tmp_path):
    assert diagnosis(tmp_path).verdict == "ok"
    compared = diagnosis(tmp_path, model=checkpoint(tmp_path, (0.03, -0.15, 0)))
    assert compared.verdict == "ok"
    assert "-0.04 dB on average, and -0.15 dB in noisy-2x" in compared.fact
    unknown = diagnosis(tmp_path, model=checkpoint(tmp_path))
    assert unknown.verdict == "warn"
    assert "60 steps, records no comparison" in unknown.fact
