"""The hand that the last action settled, beside the one just dealt."""

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import Picture, enlarged
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules.kuhn import BET, Hand, KuhnState

_LAST_COLUMN, _NEXT_COLUMN = 41, 119
_TITLE_ROW, _OPPONENT_ROW, _OPPONENT_CARD_ROW, _CARD_ROW, _AGENT_ROW = 8, 24, 54, 100, 126


def render(state: KuhnState) -> Array:
    last, hand, played = state.last, state.previous_hand, canvas.played(state.last)
    raised = (last.action == BET) & ~hand.opponent_bet
    opponent = canvas.caption(
        (raised & (last.reward == 1), "PASS FOLD", "white"),
        (raised, "PASS CALL", "yellow"),
        *_openings(hand),
    )
    agent = canvas.caption(
        (last.reward > 0, "WON!", "lime"),
        (hand.opponent_bet & (last.action != BET), "FOLDED", "pink"),
        (True, "LOST", "pink"),
    )
    scene = jnp.asarray(_table())
    scene = jnp.where(played, _draw_hand(scene, hand, _LAST_COLUMN, opponent, "white"), scene)
    scene = canvas.draw(scene, agent, _AGENT_ROW, _LAST_COLUMN, when=played)
    # The agent has not seen the opponent's new card, so it is grey.
    opening = canvas.caption(*_openings(state.hand))
    scene = _draw_hand(scene, state.hand, _NEXT_COLUMN, opening, "steel")
    return canvas.finished(scene, last, ("PASS", "BET"))


def _openings(hand: Hand) -> list[tuple[Array | bool, str, str]]:
    return [(hand.opponent_bet, "BET", "yellow"), (True, "PASS", "white")]


def _draw_hand(scene: Array, hand: Hand, column: int, moves: Array, opponent_paper: str) -> Array:
    theirs = canvas.one_of(_cards(opponent_paper), hand.opponent_card)
    scene = canvas.draw(scene, moves, _OPPONENT_ROW, column)
    scene = canvas.draw(scene, theirs, _OPPONENT_CARD_ROW, column)
    return canvas.draw(scene, canvas.one_of(_cards("white"), hand.card), _CARD_ROW, column)


def _cards(paper: str) -> list[Picture]:
    return [
        canvas.on(canvas.panel(38, 30, paper, "ink"), enlarged(text(rank, colour), 3))
        for rank, colour in zip("JQK", ("navy", "wine", "ink"), strict=True)
    ]


def _table() -> Picture:
    felt = canvas.panel(120, 74, "moss shade", "moss")
    return canvas.arranged(
        canvas.plain("rock shade"),
        (felt, 75, _LAST_COLUMN),
        (felt, 75, _NEXT_COLUMN),
        (text("LAST HAND", "silver"), _TITLE_ROW, _LAST_COLUMN),
        (text("NEXT HAND", "silver"), _TITLE_ROW, _NEXT_COLUMN),
        (text("AGENT", "moss shine"), _AGENT_ROW, _NEXT_COLUMN),
    )
