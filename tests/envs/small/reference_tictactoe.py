"""TicTacToe in plain Python. A board is a tuple of 0 (empty), 1 (agent) and 2 (opponent)."""

import functools

EMPTY = (0,) * 9
ROWS = [(0, 1, 2), (3, 4, 5), (6, 7, 8)]
LINES = [*ROWS, *zip(*ROWS, strict=True), (0, 4, 8), (2, 4, 6)]


def code(board):
    return int("".join(map(str, board)), 4)


def _marked(board, square, player):
    return (*board[:square], player, *board[square + 1 :])


def _has_line(board, player):
    return any(board[a] == board[b] == board[c] == player for a, b, c in LINES)


@functools.cache
def outcomes(board, square):
    """The equally likely (reward, next board) pairs of a move."""
    if board[square]:
        return [(-3, EMPTY)]
    board = _marked(board, square, 1)
    if _has_line(board, 1):
        return [(2, EMPTY)]
    replies = [_marked(board, reply, 2) for reply in range(9) if not board[reply]]
    return [(-2, EMPTY) if _has_line(b, 2) else (0, b) for b in replies] or [(1, EMPTY)]


def best_moves(price):
    """For each board, (value, square) of the best move when a cycle costs `price`.

    At the optimal reward per cycle, the empty board is worth 0.
    """
    best = {}

    def value(board):
        if board not in best:
            best[board] = max((move_value(board, square), square) for square in range(9))
        return best[board][0]

    def move_value(board, square):
        values = [reward or value(after) for reward, after in outcomes(board, square)]
        return sum(values) / len(values) - price

    value(EMPTY)
    return best
