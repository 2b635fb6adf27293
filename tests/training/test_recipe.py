import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.training.recipe import load_recipe


def test_a_recipe_saved_on_windows_reads_the_same(tiny_casr_recipe, tmp_path):
    text = tiny_casr_recipe.read_text()
    (tmp_path / "r.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(tmp_path / "r.TOML") == load_recipe(tiny_casr_recipe)
    (tmp_path / "r.TOML").write_text(text, encoding="utf-16")
    with pytest.raises(EdgesrError, match="UTF-8"):
        load_recipe(tmp_path / "r.TOML")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "optimizer.learning_rat=1",
            "optimizer.learning_rat. Did you mean optimizer.learning_rate?",
        ),
        ("optimiser.kind='adam'", "Did you mean optimizer?"),
        ("schedule.batch=4", "Did you mean data.batch?"),
        ("network.stages=[{widht=8}]", "Did you mean network.stages.width?"),
        ("picture_link.loss=5", "such as 0.05"),
        ("picture_link.snr_db=[30,10]", "low end"),
        ("picture_link.snr_db=nan", "picture_link.snr_db"),
        ("data.crop=50", "multiple of 4"),
        ("symbol_link.snr_db=5", "casr network has no use for symbol_link"),
        ("network.family='other'", 'Set it to "casr"'),
        ("data.batch=0", "data.batch"),
        ("optimizer.kind=adam", "not a line of TOML"),
    ],
)
def test_a_mistake_is_named(setting, message):
    with pytest.raises(EdgesrError) as error:
        load_recipe("casr-nano", [setting])
    assert message in str(error.value)


def test_a_codec_refuses_the_keys_of_restoration(tiny_codec_recipe, tmp_path):
    text = tiny_codec_recipe.read_text().replace("perceptual = 0", "perceptual = 0.3")
    (tmp_path / "r.toml").write_text(f"{text}[picture_link]\nloss = 0.1")
    with pytest.raises(EdgesrError, match=r"no use for picture_link or loss\.perceptual"):
        load_recipe(tmp_path / "r.toml")


def test_the_paper_recipes_hold_the_papers_settings():
    casr, codec = load_recipe("casr-paper"), load_recipe("cbjscc-paper")
    assert (casr.loss.consistency, casr.loss.perceptual, casr.schedule.stage_two) == (
        0.5,
        0.3,
        0.25,
    )
    assert (casr.distill.alpha, casr.distill.beta, len(casr.network.stages)) == (0.6, 0.4, 1)
    assert (codec.optimizer.kind, codec.data.crop, codec.symbol_link.snr_db) == (
        "lion",
        128,
        (-5, 20),
    )


@settings(max_examples=60)
@given(st.integers(0, 300), st.binary(max_size=3))
def test_a_garbled_recipe_is_read_or_refused_by_name(tiny_casr_recipe, at, noise):
    whole, path = tiny_casr_recipe.read_bytes(), tiny_casr_recipe.with_name("garbled.toml")
    path.write_bytes(whole[:at] + noise + whole[at + 1 :])
    try:
        assert load_recipe(path).network.family == "casr"
    except EdgesrError as error:
        assert "garbled.toml" in str(error)
