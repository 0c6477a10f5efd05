"""Text levels: reading, writing, and playing them at their own sizes."""

import csv
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jaxagents
from jaxagents import InputError
from jaxagents.core.levels import get_level_info
from jaxagents.core.settings import to_table
from jaxagents.core.statistics import proportion_interval
from jaxagents.envs import mario
from jaxagents.envs.mario import Kind, Tile, text
from jaxagents.runs import reporting
from jaxagents.runs.batch import first_checkpoint
from jaxagents.runs.config import load_config
from jaxagents.runs.folder import RunFolder
from tests.envs.mario.reference_game import ReferenceGame
from tests.envs.mario.reference_levels import ReferenceLevel

PUBLISHED = Path(__file__).parents[4] / "shared" / "mario" / "levels"
SMALL = "--------\n---?Q---\n-M---g-F\nXXXX-XXX\n"


def same(first, second):
    return all(map(np.array_equal, first, second))


def flat(width, height=14, gap=0):
    floor = "X" * 10 + "-" * gap + "X" * (width - 10 - gap)
    return "\n".join(["-" * width] * (height - 1) + [floor]) + "\n"


def test_every_character():
    tiles = "-x12X:#DSCULQ!?@ot<>[]Bb%|"
    plan = text.parse("\n".join([tiles, "gEGrRkKyY".ljust(len(tiles), "-"), "X" * len(tiles)]))
    assert plan.tiles[0].tolist() == [
        *[0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 7, 8, 8, 9, 9, 10, 11, 11, 11, 11, 11, 12, 13, 14, 15]
    ]
    assert plan.spawns[1, :10].tolist() == [1, 1, 2, 3, 4, 5, 6, 8, 9, 0]
    assert not plan.tiles[1].any()
    assert not plan.spawns[[0, 2]].any()


def test_a_cannon_has_its_muzzle_on_top():
    plan = text.parse("-*--B\n-*-**\nXXXXX")
    assert plan.tiles[:2].tolist() == [[0, 12, 0, 0, 12], [0, 13, 0, 12, 13]]


@pytest.mark.parametrize(
    ("pipes", "homes"),
    [
        ("-Tt--- -tt---", [(0, 1)]),
        ("-TT--- -TT---", [(0, 1)]),
        ("-tt--- -tT---", [(0, 1)]),
        ("-tttT- -tttt-", [(0, 3)]),
        ("-TTT-- -TTT--", [(0, 1)]),
        ("-T---- -t--T-", [(0, 1), (1, 4)]),
        ("-tt--- -ttTt-", [(1, 3)]),
        ("-<>--- -[]---", []),
    ],
)
def test_one_piranha_for_each_marked_pipe(pipes, homes):
    plan = text.parse("\n".join([*pipes.split(), "XXXXXX"]))
    assert list(map(tuple, np.argwhere(plan.spawns == Kind.PIRANHA))) == homes


@pytest.mark.parametrize(
    ("rows", "start", "exit_column"),
    [
        (SMALL, (24, 47), 7),
        ("----- ----- ----- ----- --%XX", (40, 63), 4),
        ("----- S-SSS S---- S---- XXXXX", (24, 63), 4),  # not on the wall, nor the roof
        ("----- ----- ----- XX--- --F-- XX-XX", (8, 79), 2),
    ],
)
def test_start_and_exit(rows, start, exit_column):
    assert text.parse("\n".join(rows.split()))[2:4] == (start, exit_column)


@pytest.mark.parametrize(
    "data",
    [
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        "\ufeff" + SMALL,
        SMALL.replace("\n", " \t \n"),
        "\n  \n" + SMALL.replace("\n", "\n\n") + "\n",
        SMALL.rstrip(),
    ],
)
def test_files_as_people_save_them(data, tmp_path):
    (tmp_path / "level.txt").write_bytes(data.encode())
    assert same(text.read(tmp_path / "level.txt"), text.parse(SMALL))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n----\n-z--\nXXXX", "line 3, column 2: unknown character 'z'"),
        ("----\n--é-\nXXXX".encode(), "line 2, column 3: unknown character 'é'"),
        (b"---\n----\nXXXX", "line 1, column 4: this row has 3 tiles, and the others 4"),
        (b"----\r\n\r\n-----\r\nXXXX", "line 3, column 5: this row has 5"),
        (b" \n", "holds no level"),
        (b"----\n" * 17, "line 17: a level has at most 16 rows"),
        (b"----\n----", "no floor"),
        (b"M-M-\nXXXX", "line 1, column 3: this is a second start"),
        (b"F-M-\nXXXX", "must lie right of the start"),
        (b"----\nXXXX\n= 3 1 |", "line 3, column 1"),
        (b"X" * 65_537, "at most 65,536 columns"),
        (SMALL.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(data, message, tmp_path):
    (tmp_path / "bad.txt").write_bytes(data)
    with pytest.raises(InputError, match=rf"bad\.txt.*{message}"):
        mario.load_level(tmp_path / "bad.txt")


@given(
    st.integers(-(2**31), 2**31 - 1), st.integers(0, 40), st.integers(0, 2), st.integers(50, 300)
)
def test_generated_levels_survive_as_text(seed, difficulty, level_type, length):
    level = ReferenceLevel(seed, difficulty, level_type, length)
    plan = text.Plan(level.tiles, level.spawns, (32, 0), level.exit_column)
    assert same(text.parse(text.write(plan)), plan)


def test_saving_and_loading_gives_the_same_level(tmp_path):
    level = mario.generate_level(456, 10, 0, 320)
    mario.save_level(level, tmp_path / "456.txt")
    again = mario.load_level(tmp_path / "456.txt")
    assert jax.tree.structure(again) == jax.tree.structure(level)
    assert same(jax.tree.leaves(again), jax.tree.leaves(level))
    small = mario.level_from_text(SMALL)
    assert mario.level_to_text(small) == SMALL
    assert mario.level_grids(small)[0].shape == (4, 50)
    assert mario.level_grids(small)[0][1, 3] == Tile.QUESTION_POWER


def cluttered(random, rows, width):
    signs = random.choice(list("-SCU?o%gkrKB"), (rows, width), p=[0.89] + [0.01] * 11)
    signs[-1] = random.choice(list("XS-"), width, p=[0.85, 0.07, 0.08])
    signs[-3:, 0] = "-", "M", "X"
    return "\n".join(map("".join, signs))


def test_levels_of_any_size_play_together_as_the_reference_does(tmp_path):
    random = np.random.default_rng(0)
    sizes = [(12, 64), (13, 17), (14, 30), (15, 60), (16, 64), (16, 45), (5, 40), (9, 55)] * 3
    for number, size in enumerate(sizes):
        (tmp_path / f"{number}.txt").write_text(cluttered(random, *size))
    levels = mario.load_levels(tmp_path)
    keys = 2 | random.choice([0, 8, 16, 24], (len(sizes), 30)).repeat(5, axis=1)

    def play(number, keys):
        step = lambda game, held: (mario.tick(game, held), mario.observe(game))  # noqa: E731
        return jax.lax.scan(step, mario.start(levels.at(number)), keys)[1]

    seen = jax.device_get(jax.jit(jax.vmap(play))(np.arange(len(sizes)), keys))._asdict()
    assert {1, 2} <= set(seen["status"][:, -1].tolist())
    for number in range(len(sizes)):
        plan = text.read(tmp_path / f"{number}.txt")
        game = ReferenceGame(plan.tiles, plan.spawns, plan.exit_column, start=plan.start)
        for tick, held in enumerate(keys[number].tolist()):
            for name, value in game.observe().items():
                np.testing.assert_allclose(seen[name][number, tick], value, atol=1e-20)
            if game.status:
                break
            game.tick(held)


@pytest.fixture
def folder(tmp_path):
    files = {
        "level-10.txt": flat(90, 16, gap=30),
        "level-2.TXT": flat(25),
        "=sub/a.txt": flat(60, 12),
    }
    for name, level in (files | {".hidden/x.txt": "?", "LICENSE": "?"}).items():
        (tmp_path / "levels" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "levels" / name).write_text(level)
    return tmp_path / "levels"


def test_a_folder_gives_a_row_for_each_level(folder, tmp_path):
    jaxagents.evaluate("forward-jumping", {"env.level": folder}, csv=tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open() as file:
        rows = [(row["level"], row["length"], row["status"]) for row in csv.DictReader(file)]
    assert rows == [
        ("'=sub/a.txt", "60", "won"),
        ("level-2.TXT", "25", "won"),
        ("level-10.txt", "90", "dead"),
    ]
    cycled = jaxagents.evaluate("forward-jumping", {"env.level": folder}, seeds=range(999))
    assert cycled.win_rate_interval == pytest.approx(proportion_interval(2, 3))
    assert cycled.means["x"].count == 3


def test_a_run_notices_edited_levels(folder, tmp_path):
    table = {"agent": "evolution", "env": {"level": str(folder), "observation": "window"}}
    run = RunFolder(tmp_path / "run")
    with run.claimed(load_config(table)):
        run.write_config(load_config(table))
    run.check_is_free_or_holds(load_config(run.config_file))
    (folder / "level-2.TXT").write_text(flat(25, gap=2))
    with pytest.raises(InputError, match=r"env\.level_checksum"):
        run.check_is_free_or_holds(load_config(run.config_file))
    assert to_table(load_config(table).env)["level"] == str(folder.resolve())


def test_missing_levels(tmp_path):
    for path, message in ((tmp_path, "holds no .txt file"), (tmp_path / "none.txt", "is missing")):
        with pytest.raises(InputError, match=rf"env\.level: .*{message}"):
            jaxagents.make("mario", level=path)


def test_a_drawing_has_the_levels_own_size(folder, tmp_path):
    drawn = jaxagents.draw({"env.level": folder}, seed=1, out=tmp_path / "level.png")
    with Image.open(tmp_path / "level.png") as picture:
        assert picture.size == drawn["size"] == (16 * 25, 16 * 14)
        soil, sky = picture.getpixel((100, 220)), picture.getpixel((100, 100))
    assert sum(soil) < 400 < sum(sky)


@pytest.mark.slow
def test_a_drawing_shows_where_an_agent_died(folder, tmp_path):
    out = tmp_path / "level.png"
    drawn = jaxagents.draw({"env.level": folder}, seed=2, out=out, agents=["forward-jumping"])
    assert drawn["wins"] == {"forward-jumping": 0}
    with Image.open(out) as picture:
        red = (np.asarray(picture)[-16:] == (255, 45, 85)).all(axis=-1).any(axis=0)
    assert red[16 * 10 : 16 * 40].any()
    assert not red[16 * 41 :].any()


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="other people's levels are not in the project")
def test_published_levels():
    levels = mario.load_levels(PUBLISHED)
    assert len(levels) == 10
    for name in levels.names:
        plan = text.read(PUBLISHED / name)
        assert len(plan.tiles) == (16 if name.startswith("framework") else 14)
        assert same(text.parse(text.write(plan)), plan._replace(approximated_count=0))


def test_linked_directories_are_listed_once(folder, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "b.txt").write_text(flat(30))
    (folder / "linked").symlink_to(tmp_path / "other")
    (folder / "#alias").symlink_to(folder / "=sub")
    (tmp_path / "other" / "cycle").symlink_to(folder)
    expected = ["=sub/a.txt", "level-2.TXT", "level-10.txt", "linked/b.txt"]
    assert mario.load_levels(folder).names == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_a_row_escapes_a_name_that_is_not_utf_8_and_counts_approximated_tiles(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("-1-2L-\nM----F\nXXXXXX\n= 1 1 1")
    (tmp_path / "plain.txt").write_text(SMALL)
    columns = jaxagents.make("mario", level=tmp_path).describe(np.arange(2))
    assert columns["level"].tolist() == [r"caf\xe9.txt", "plain.txt"]
    assert columns["approximated_tiles"].tolist() == [4, 0]


def test_a_long_level_does_not_widen_the_arrays_of_short_ones(folder):
    assert not get_level_info(jaxagents.make("mario", level=folder)).size_classes
    (folder / "level-3.txt").write_text(flat(65_536))
    short, long = get_level_info(jaxagents.make("mario", level=folder)).size_classes
    assert (short.env.levels.max_length, long.env.levels.max_length) == (128, 65_536)
    assert long.members.tolist() == (~short.members).tolist() == [False, False, True, False]
    assert short.env.with_more_room().levels.max_length == 128


@pytest.mark.slow
def test_size_classes_give_each_level_its_own_row(folder):
    (folder / "level-3.txt").write_text(flat(1500))
    batches = []
    settings = {"env.level": folder}
    jaxagents.evaluate("forward-jumping", settings, seeds=range(8), on_rows=batches.append)
    [rows] = batches
    assert rows["status"].tolist() == ["won", "won", "won", "dead"] * 2
    assert (rows["x"] // 16)[rows["won"]].tolist() == [59, 24, 1499] * 2


def test_text_levels_are_tuned_on_held_out_levels(folder, tmp_path):
    overrides = {"env.level": folder, "run.tuning": True}
    generated = reporting._plan_evaluation(load_config("mario-ga", overrides), True)
    assert (generated.env.levels, generated.label) == (None, "tuning:1000")
    (tmp_path / "held-out.txt").write_text(flat(33))
    overrides["env.tuning_level"] = tmp_path / "held-out.txt"
    config = load_config("mario-ga", overrides)
    config.env.check_training_levels()
    plan = reporting._plan_evaluation(config, True)
    assert (plan.env.levels.names, plan.label) == (["held-out.txt"], "tuning:1")
    (folder / "copy.txt").write_text(flat(33))
    with pytest.raises(InputError, match=r"held-out\.txt is also a training level"):
        load_config("mario-ga", overrides).env.check_training_levels()


def test_training_refuses_lists_that_text_levels_would_ignore(folder):
    config = load_config("mario-ppo", {"env.level": folder})  # so a stored run can be evaluated
    with pytest.raises(InputError, match=r"add env\.training_difficulties=none env\.training_ty"):
        first_checkpoint(config)
