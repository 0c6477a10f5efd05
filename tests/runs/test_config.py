import pytest

from jaxagents import InputError
from jaxagents.agents import CmaEs, Genetic
from jaxagents.runs.config import built_in_configs, load_config
from tests import toys

TEXT = built_in_configs()["mario-ga"].read_text()


@pytest.mark.parametrize("name", built_in_configs())
def test_built_in_configs_are_written_back_complete(name, tmp_path):
    if name.startswith("gymnax"):
        pytest.importorskip("gymnax")
    config = load_config(name)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert load_config(tmp_path / "config.toml") == config
    if not name.startswith("gymnax"):  # the others have a size that is worked out
        assert ("reward_bits = " if "aixi" in name else "max_sprites = ") in config.to_toml()


def test_overrides():
    overrides = ["agent.network.hidden=5", "env.level_seed=None", "run.picture=False", "seed = 4"]
    config = load_config("mario-ga", [*overrides, "agent.strategy.sigma=1e-2", "env.actions=all"])
    assert (config.agent.network.hidden, config.env.level_seed, config.seed) == (5, None, 4)
    assert (config.run.picture, config.env.actions) == (False, "all")
    assert config.agent.strategy == Genetic(sigma=0.01)


@pytest.mark.parametrize("key", ["agent.strategy", "agent.strategy.name"])
def test_a_new_name_starts_its_table_afresh_whatever_the_order(key):
    pytest.importorskip("evosax")
    config = load_config("mario-ga", ["agent.strategy.sigma=0.3", f"{key}=cma-es"])
    assert config.agent.strategy == CmaEs(sigma=0.3)
    assert load_config("mario-ga", ["env.name=cue"]).env == toys.Cue()


@pytest.mark.parametrize("override", ["env.name=Mario", "agent.network=mlp", "agent=qnet"])
def test_naming_a_part_again_changes_nothing(override):
    assert load_config("mario-qnet", [override]) == load_config("mario-qnet")


@pytest.mark.parametrize("text", ["2024", "1.10", "1e3", "2024-01-31", "007"])
def test_an_override_of_a_text_field_keeps_its_spelling(text):
    assert load_config(toys.CUE_RUN, [f"run.start_from={text}"]).run.start_from == text


def test_a_whole_number_may_be_written_as_a_float():
    for overrides in (["run.iterations=1e3"], {"run.iterations": 1e3}, ["run.iterations=1_000"]):
        iterations = load_config(toys.CUE_RUN, overrides).run.iterations
        assert (iterations, type(iterations)) == (1000, int)


@pytest.mark.parametrize(
    "overrides",
    [{"env.level": ["a" * 900] * 500}, {"env." + "a" * 10**5: 1}],
)
def test_an_error_has_bounded_length(overrides):
    with pytest.raises(InputError) as raised:
        load_config({"agent": "random"}, overrides)
    assert len(str(raised.value)) < 1100


def test_overrides_reach_into_objects():
    table = {"env": toys.Cue(prize=2), "agent": {"name": "evolution", "network": toys.Linear()}}
    config = load_config(table, {"env.longest": 20, "agent.network.bias": True})
    assert (config.env, config.agent.network) == (
        toys.Cue(prize=2, longest=20),
        toys.Linear(bias=True),
    )


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "  \n\n").encode(),
        TEXT.replace('"mario"', '"Mario"').encode(),
    ],
)
def test_files_as_people_save_them(data, tmp_path):
    (tmp_path / "config.toml").write_bytes(data)
    assert load_config(tmp_path / "config.toml") == load_config("mario-ga")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        (b"seed = \n", "line 1"),
        (b"", "agent: needs a name"),
        (TEXT.replace("[run]", "[RUN]").encode(), "did you mean 'run'"),
        (TEXT.replace("[agent]", "[Agent]").encode(), "did you mean 'agent'"),
        (TEXT.replace("iterations", "iteration").encode(), "run.iteration: unknown key"),
        (b"run = 3\nagent = 'random'", "run: must be a table"),
    ],
)
def test_bad_files(data, message, tmp_path):
    (tmp_path / "config.toml").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "config.toml")
