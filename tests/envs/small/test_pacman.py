"""Pacman against the plain Python reference."""

import collections

import jax
import numpy as np
import pytest

from jaxagents.envs.small.rules import pacman
from tests.envs.small import reference_pacman as reference
from tests.envs.small.playing import assert_share, assert_uniform, pick, random_play, transitions

PLACES = list(reference.OPEN)
play = jax.jit(pacman.play)


def as_game(world):
    food = np.unpackbits(np.asarray(world.food).view(np.uint8), bitorder="little")
    return reference.Game(
        food={PLACES[cell] for cell in np.flatnonzero(food)},
        place=PLACES[world.cell],
        power=int(world.power),
        pills={place for place, left in zip(reference.PILLS, world.pills, strict=True) if left},
        ghosts=[PLACES[cell] for cell in world.ghosts],
        timers=world.timers.tolist(),
    )


def as_state(game):
    food = np.zeros(32 * pacman.SET_WORDS, bool)
    food[[PLACES.index(place) for place in game.food]] = True
    world = pacman.World(
        cell=np.int32(PLACES.index(game.place)),
        power=np.int32(game.power),
        food=np.packbits(food, bitorder="little").view(np.uint32),
        pills=np.array([place in game.pills for place in reference.PILLS]),
        ghosts=np.int32([PLACES.index(place) for place in game.ghosts]),
        timers=np.int32(game.timers),
    )
    return pick(random_play("pacman"), (0, 0))._replace(world=world)


def step_both(game, state, action, rng):
    """Step with the same random words, and compare. Returns the game, the state and the events."""
    words = rng.integers(2**32, size=pacman.WORDS, dtype=np.uint32)
    state = jax.device_get(play(state, np.int32(action), words))
    reward, events = game.play(action, lambda n, places: places[words[n - 4] % len(places)])
    if "restart" in events:
        game = reference.Game(food=as_game(state.world).food)
        assert game.food < set(reference.DOTS)
    assert as_game(state.world) == game
    assert state.last == (action, game.observe(), reward)
    return game, state, events


def test_free_running_games():
    rng, state = np.random.default_rng(0), pick(random_play("pacman"), (0, 0))
    game, seen = as_game(state.world), collections.Counter()
    assert game == reference.Game(food=game.food)
    assert state.last.observation == game.observe()
    action = 0
    for _ in range(4000):
        if rng.random() < 0.3 or not reference.neighbour(game.place, reference.WAYS[action]):
            action = int(rng.integers(4))  # mostly straight on, to get about
        game, state, events = step_both(game, state, action, rng)
        seen.update(events)
    assert seen.keys() >= {"wall", "tunnel", "pill", "overtaken"}


def test_crowded_positions():
    """Little food and near ghosts make the rare events, and their coincidences, common."""
    rng, seen, rewards = np.random.default_rng(1), collections.Counter(), set()
    for place in PLACES * 16:
        near = [other for other in PLACES if 0 < reference.distance(place, other) <= 2]
        dots = [other for other in near if other in reference.DOTS] or reference.DOTS
        game = reference.Game(
            food={dots[n] for n in rng.integers(len(dots), size=rng.integers(1, 3))},
            place=place,
            power=int(rng.choice([0, 0, 1, 2, 14])),
            pills={pill for pill in reference.PILLS if pill != place and rng.random() < 0.7},
            ghosts=[some[rng.integers(len(some))] for some in (near, near, PLACES, PLACES)],
            timers=rng.integers(8, size=4).tolist(),
        )
        _, state, events = step_both(game, as_state(game), int(rng.integers(4)), rng)
        seen.update(events)
        rewards.add(float(state.last.reward))
    assert seen.keys() >= {"pill", "cleared", "ghost sent home", "ran into a ghost", "overtaken"}
    assert rewards == {-60, -51, -41, -10, -1, 9, 109}


@pytest.mark.parametrize("chasing", [False, True])
def test_ghosts_choose_evenly_and_independently(chasing):
    before, after = transitions(random_play("pacman"))
    undisturbed = (before.world.power == 0) & (after.world.power == 0) & (after.last.reward >= -10)
    steps = np.flatnonzero(undisturbed)[:30_000]
    columns = (before.world.ghosts, before.world.timers, after.world.ghosts, after.world.cell)
    choices, agreements = collections.defaultdict(list), []
    for ghosts, timers, moved, cell in zip(*(c[steps].tolist() for c in columns), strict=True):
        tosses = []
        for ghost, timer, end in zip(ghosts, timers, moved, strict=True):
            places, timer = reference.ghost_moves(PLACES[ghost], timer, PLACES[cell])
            if (timer >= 3) == chasing:
                choices[len(places)].append(places.index(PLACES[end]))
                tosses += choices[2][-1:] if len(places) == 2 else []
        agreements += [tosses[0] == tosses[1]] if len(tosses) > 1 else []
    assert choices.keys() >= ({1, 2} if chasing else {2, 3, 4})
    for count, taken in choices.items():
        assert_uniform(np.array(taken), range(count))
    assert_share(np.array(agreements), 0.5)


def test_a_restart_puts_food_on_half_of_the_dots():
    states = random_play("pacman")
    food = jax.vmap(pacman.has_food)(pick(states.world, states.last.reward < -10))
    dots = np.array([reference.OPEN[place] == "." for place in PLACES])
    assert dots.sum() == 180
    assert not food[:, ~dots].any()
    for dot in np.asarray(food).T[dots]:
        assert_share(dot, 0.5)
