"""The ten small games in plain Python, driven by the same random words as the JAX versions.

Each is a generator of (observation, reward), given the reset's words and (action, words) pairs.
"""

import functools
import itertools

import numpy as np

from tests.envs.small import reference_pacman, reference_tictactoe

DIRECTIONS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def is_success(probability, word):
    return word >> 8 < float(np.float32(probability)) * 2**24


def choose_item(items, word):
    return items[word % len(items)]


def play_coin_flip(reset_words, cycles):
    for action, (word,) in cycles:
        coin = int(is_success(0.7, word))
        yield coin, int(action == coin)


def play_maze(rows, directions, rewards, shows_walls, reset_words, cycles):
    cells = {
        (row, column): letter
        for row, letters in enumerate(rows.split())
        for column, letter in enumerate(letters)
        if letter != "#"
    }
    starts = [cell for cell, letter in cells.items() if letter != "*"]
    goal_reward, move_reward, wall_reward = rewards
    row, column = choose_item(starts, reset_words[0])
    for action, (word,) in cycles:
        target = (row + directions[action][0], column + directions[action][1])
        if target not in cells:
            reward = wall_reward
        elif cells[target] == "*":
            reward, (row, column) = goal_reward, choose_item(starts, word)
        else:
            reward, (row, column) = move_reward, target
        walls = [(row + down, column + right) not in cells for down, right in DIRECTIONS]
        yield shows_walls * sum(wall << 3 - i for i, wall in enumerate(walls)), reward


def play_tiger(extended, reset_words, cycles):
    door, standing = 1 + reset_words[0] % 2, False
    for action, (word,) in cycles:
        if action == 0 and not standing:
            yield door if is_success(0.85, word) else 3 - door, -1
        elif action == 3 and not standing:
            standing = True
            yield 0, -1
        elif action in (1, 2) and (standing or not extended):
            yield 0, -100 if action == door else 30 if extended else 10
            door, standing = 1 + word % 2, False
        else:
            yield 0, -10


def play_tictactoe(reset_words, cycles):
    board = reference_tictactoe.EMPTY
    for action, (word,) in cycles:
        reward, board = choose_item(reference_tictactoe.outcomes(board, action), word)
        yield reference_tictactoe.code(board), reward


def play_biased_rps(reset_words, cycles):
    repeats_rock = False
    for action, (word,) in cycles:
        move = 0 if repeats_rock else word % 3
        reward = (0, 1, -1)[(action - move) % 3]
        repeats_rock = move == 0 and reward == -1
        yield move, reward


def play_kuhn_poker(reset_words, cycles):
    def deal_hand(words):
        card, opponent_card = choose_item(list(itertools.permutations(range(3), 2)), words[0])
        return card, opponent_card, is_success((7 / 30, 0, 0.7)[opponent_card], words[1])

    card, opponent_card, opponent_bet = deal_hand(reset_words)
    for action, words in cycles:
        showdown = 1 if card > opponent_card else -1
        if action == 0:
            reward = -1 if opponent_bet else showdown
        else:
            calls = opponent_bet or is_success((0, 17 / 30, 1)[opponent_card], words[2])
            reward = 2 * showdown if calls else 1
        card, opponent_card, opponent_bet = deal_hand(words)
        yield 8 * opponent_bet + 2**card, reward


def play_pacman(reset_words, cycles):
    def start_game(words):
        cells = enumerate(reference_pacman.OPEN)
        food = {cell for index, cell in cells if words[index // 32] >> index % 32 & 1}
        return reference_pacman.Game(food & set(reference_pacman.DOTS))

    def move_ghost(words, ghost, cells):
        return choose_item(cells, words[ghost - 4])

    game = start_game(reset_words)
    for action, words in cycles:
        reward, events = game.play(action, functools.partial(move_ghost, words))
        if "restart" in events:
            game = start_game(words)
        yield game.observe(), reward


GAMES = {
    "coin-flip": play_coin_flip,
    "maze-1d": functools.partial(play_maze, "..*.", [(0, -1), (0, 1)], (1, 0, 0), False),
    "cheese-maze": functools.partial(
        play_maze, "..... .#.#. .#*#.", DIRECTIONS, (10, -1, -10), True
    ),
    "grid-4x4": functools.partial(play_maze, ".... .... .... ...*", DIRECTIONS, (1, 0, 0), False),
    "tiger": functools.partial(play_tiger, False),
    "extended-tiger": functools.partial(play_tiger, True),
    "tictactoe": play_tictactoe,
    "biased-rps": play_biased_rps,
    "kuhn-poker": play_kuhn_poker,
    "pacman": play_pacman,
}
