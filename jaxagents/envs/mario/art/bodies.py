"""The hero and the sprites. Each faces right and stands at the bottom middle of a square cel."""

import functools

import numpy as np

from jaxagents.envs.art.paint import Picture, collage, layers, outlined, recoloured, sketch
from jaxagents.envs.mario.ids import Kind, Mode

CEL_SIZE = 32


class Pose:
    """The hero's. The two running frames are neighbours."""

    STANDING, STRIDING, PASSING, JUMPING, DUCKING, BROKEN = range(6)


class Look:
    """A sprite's."""

    PLAIN, WINGED, FLATTENED = range(3)


_SMALL_HEAD = """
    ..wwwwww.. .wwwwwwww. bwwkkkkkkw bwwkckkckw Bwwkckkckw .swwkkkkw. ..ssssss.. ..bbbybb..
"""
_SMALL_LEGS = (
    "...S..S... ...ww.ww..",
    "..S....Sw. .ww.....w.",
    "....SS.... ....www...",
    ".wS....Sww .w........",
)
_LARGE_HEAD = """
    ....y......... ....S......... ...wwwwwwww... ..wwwwwwwwww.. ..wwwkkkkkkkw. .bbwkkckkkckw.
    .bbwkkckkkckw. .BBwkkckkkckw. ..swwkkkkkkkw. ..sswwwwwwww.. ...ssssssss... ......II......
"""
_LARGE_BODIES = (
    """.SS.bbbbbbb... .SSwwbbbyyb... .SSwwbbbyyb... .IIssbbbbbb... ...wwBBBBBB...
       ....BBBBBBB... .....S...S.... .....S...S.... ....www.www... ....sss.ssss..""",
    """.SS.bbbbbbb... .SSwwbbbyybss. .swwbbbbyybss. wwsIbbbbbbb... ww..BBBBBBB...
       ....BBBBBBB... ....SS...SS... .wwSS.....Swww .ww.......wwss .ss........s..""",
    """.SS.bbbbbbb... .SSwwbbbyyb... .SSwwsswwyb... .IIbbsswwbb... ....BBBBBBB...
       ....BBBBBBB... .....SSS...... ...wwS.S...... ...ws.www..... ......ssss....""",
    """.SS.bbbbbbb.ww .SSwwbbbyybsww .SSwwssbyybs.. .IIbbwwbbbb... .yy.BBBBBBB...
       .yy.BBBBBBSS.. .oo..S.....S.. .o..SS....www. ...ww.....sss. ...ss.........""",
)
_CROUCHED_FEET = ".SSbbbbbbbbb.. .wwwBBBBBBwww."

_SLIME = (
    """.....mmmm..... ...mmppmmmm... ..mppmmmmmmm.. ..mpmmwwmmww.. .mmmmmwkmmwkm. .mmmmmwkmmwkm.
       .mmmmmmmmmmmm. mmmmmmmmkkmmmm MmmmmmmmmmmmmM .MMMMMMMMMMMM.""",
    """.....mmmmmm..... ...mmppmmmmmm... ..mppmmwwmmwwm.. .mmpmmmwkmmwkmm. .mmmmmmwkmmwkmm.
       mmmmmmmmmmmmmmmm mmmmmmmmmkkmmmmm MMmmmmmmmmmmmmMM .MMMMMMMMMMMMMM.""",
)
_SNAIL_NECK = """
    www.www wwk.wwk wwk.wwk .t...t. .t...t. .tt.tt. .ttttt. .tttttt .tttttt .tttkkt .ttttt. .Tttt..
    .Tttt.. .Tttt.. .Tttt.. .Tttt.. .Tttt.. .Tttt.. .tttt..
"""
_SNAIL_FEET = (
    "...tttttttttttttt. .ttttttttttttttttt TTTTT..TTTTT..TTTT",
    "....ttttttttttttt. ..tttttttttttttttt ..TTTTTT..TTTTTT..",
)
_SHELL = """
    ....rrrr.... ..rrwwrrrr.. .rwrRRRRrrr. .rrRrrrrRrr. rrRrrRRrrRrr rrRrRrrRrRrr rrRrRrrrrRrr
    rrRrrRRRRrrr .rrRrrrrrrr. .RrrRRrrrRR. ..RRrrRRRR.. ....RRRR....
"""
_WINGS = (
    "ww...... wwww.... iwwww... .iiwww.. ..iiwww. wwwkiiww .iiwwwww ...iii..",
    "........ ........ ........ ........ ..wwwww. wwwwwwww wiiiiii. .ii.....",
)
_DART = """
    rrr............. .rrr............ .RrrryyyyyyIss.. ..oyyyywyykIssww .RRRRYYYYYYISS..
    .RRR............ RRR.............
"""
_DRILL_BASE = "oooooooooooo oowwkookwwoo oowwkookwwoo .rrrrrrrrrr. ...IISSII..."
_BATTERY = """
    ...ss... ssssssSS gwgggggG gggwwggG gggwwggG gwwwwwwG gwwwwwwG gggwwggG gggwwggG gggggggG
    ssssssSS
"""
_BOLT = """
    ....wyyyy. ...wyyyo.. ..wyyyo... .wyyyo.... wyyyyyyyyy .ooowyyyo. ...wyyyo.. ...wyyo...
    ..wyyo.... ..wyo..... .wo....... .o........
"""
_SPARKS = (
    "..oo.. .oyyo. oywwyo oywwyo .oyyo. ..oo..",
    "oo..oo oyyyyo .ywwy. .ywwy. oyyyyo oo..oo",
)
_ROCKET_PORTHOLE = "..SSSS.. .SccccS. ScwccccS ScwccccS SccccbbS ScccbbbS .SbbbbS. ..SSSS.."


@functools.cache
def hero_cels() -> Picture:
    """uint8[modes, poses, CEL_SIZE, CEL_SIZE]."""
    small = [sketch(_SMALL_HEAD + legs) for legs in _SMALL_LEGS]
    large = [sketch(_LARGE_HEAD + body) for body in _LARGE_BODIES]
    crouched = np.vstack([sketch(_LARGE_HEAD)[2:10], sketch(_CROUCHED_FEET)])
    small += [small[Pose.STANDING], recoloured(small[Pose.STANDING], "c", "r")[::-1]]
    large += [crouched, recoloured(large[Pose.STANDING], "c", "r")[::-1]]
    modes = {
        Mode.SMALL: small,
        Mode.LARGE: large,
        Mode.FIRE: [recoloured(pose, "bBcy", "oRyw") for pose in large],
    }
    return np.array([[_cel(outlined(pose)) for pose in poses] for poses in modes.values()])


@functools.cache
def sprite_cels() -> Picture:
    """uint8[kinds, looks, 2 frames, CEL_SIZE, CEL_SIZE]."""
    cels = np.zeros((Kind.FIREBALL + 1, 3, 2, CEL_SIZE, CEL_SIZE), np.uint8)
    for frame in range(2):
        wing = outlined(sketch(_WINGS[frame]))
        for kind, body in _bodies(frame).items():
            plain = _cel(outlined(body))
            top = CEL_SIZE - (25 if kind in Kind.KOOPAS else 18)
            winged = collage(plain.shape, (wing, top, 3), (plain, 0, 0))
            rows = np.linspace(1, len(body) - 2, 3).astype(int)
            kinds = slice(kind, kind + (2 if kind + 1 in Kind.WINGED else 1))
            cels[kinds, :, frame] = plain, winged, _cel(outlined(body[rows]))
    return cels


@functools.cache
def rocket() -> Picture:
    """uint8[52, 32]: it waits behind the finish line."""
    y, x = np.mgrid[:50, -15:15] + 0.5
    hull = (abs(x) < 9.4 * (1 - ((y - 27) / 27.5) ** 2)) & (y < 43)
    fins = (abs(x) < 2 + 13 * np.sqrt(np.maximum(y - 26, 0) / 20)) & (y < 34 + abs(x) * 1.1)
    ship = layers(
        (fins & (y > 26), "blue"),
        (fins & (y > 26) & (x > 0), "navy"),
        ((abs(x) < y - 39) & (y < 46) & (abs(x) < 5), "iron"),
        (hull, "white"),
        (hull & ~np.roll(hull, -3, axis=1), "silver"),
        (hull & ((y < 11) | (abs(y - 35) < 2)), "orange"),
    )
    return outlined(collage((50, 30), (ship, 0, 0), (sketch(_ROCKET_PORTHOLE), 17, 11)))


def _bodies(frame: int) -> dict[int, Picture]:
    shell = sketch(_SHELL)
    snail = collage(
        (22, 20),
        (sketch(_SNAIL_NECK), frame, 13),
        (sketch(_SNAIL_FEET[frame]), 19, 0),
        (outlined(shell), 6, 0),
    )
    return {
        Kind.GOOMBA: sketch(_SLIME[frame]),
        Kind.RED_KOOPA: snail,
        Kind.GREEN_KOOPA: recoloured(snail, "rR", "gG"),
        Kind.BULLET: recoloured(sketch(_DART), "o", "ow"[frame]),
        Kind.SPIKY: _urchin(frame),
        Kind.PIRANHA: _drill(frame),
        # A shell does not remember which snail left it.
        Kind.SHELL: np.rot90(recoloured(shell, "rR", "iS"), -frame),
        Kind.MUSHROOM: sketch(_BATTERY),
        Kind.FLOWER: recoloured(sketch(_BOLT), "w", "wy"[frame]),
        Kind.FIREBALL: sketch(_SPARKS[frame]),
    }


def _urchin(frame: int) -> Picture:
    y, x = np.mgrid[-8:6, -8:9]
    radius = np.hypot(x, y)
    spines = ((x == 0) | (y == 0)) & (radius <= 8 - frame)
    spines |= (abs(x) == abs(y)) & (abs(x) <= 5 + frame)
    body = layers((spines, "white"), (radius < 5.4, "navy"), (np.hypot(x + 1, y + 1) < 3.7, "blue"))
    return collage((14, 17), (body, 0, 0), (sketch("kk.kk yk.ky yy.yy"), 6, 7))


def _drill(frame: int) -> Picture:
    y, x = np.mgrid[:11, -5:5] + 0.5
    cone = abs(x) < 0.5 + y * 0.45
    thread = (y + x // 2 + 2 * frame) % 4 < 2
    bit = layers((cone, "white"), (cone & thread, "steel"))
    return collage((16, 12), (bit, 0, 1), (sketch(_DRILL_BASE), 11, 0))


def _cel(body: Picture) -> Picture:
    rows, columns = body.shape
    return collage((CEL_SIZE, CEL_SIZE), (body, CEL_SIZE - rows, (CEL_SIZE - columns) // 2))
