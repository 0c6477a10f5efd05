"""The level generator as plain scalar Python, the reference for the JAX one."""

import numpy as np

ROWS = 15
(EMPTY, GROUND, FILL, STAIR, USED, BRICK, BRICK_COIN, BRICK_POWER) = range(8)
(QUESTION_COIN, QUESTION_POWER, COIN, PIPE, MUZZLE, CANNON_BASE, PLATFORM, HILL) = range(8, 16)
PIRANHA = 10


class JavaRandom:
    def __init__(self, seed):
        self.state = (int(seed) ^ 0x5DEECE66D) % 2**48
        self.redraws = 0

    def __call__(self, n):
        while True:
            self.state = (self.state * 0x5DEECE66D + 11) % 2**48
            bits = self.state >> 17
            if n & (n - 1) == 0:
                return (n * bits) >> 31
            if bits - bits % n + n - 1 < 2**31:
                return bits % n
            self.redraws += 1


class ReferenceLevel:
    def __init__(self, seed, difficulty, level_type, length):
        self.r = r = JavaRandom(seed)
        self.d = d = int(difficulty)
        self.tiles = np.zeros((ROWS, length), np.uint8)
        self.spawns = np.zeros((ROWS, length), np.uint8)
        r(10)
        built = 10 + r(5)
        self.floor(0, built)
        zones = [self.flat, self.hills, self.pipes, self.gap, self.cannons]
        weights = np.cumsum([20, 0 if level_type else 10, 2 + d, 2 * d, max(0, 5 * d - 10)])
        while built < length - 64:
            built += zones[np.searchsorted(weights, r(int(weights[-1])), side="right")](built)
        self.floor(built, length)
        self.exit_column = built + 8
        if level_type:
            self.tiles[:, 0] = GROUND
            x = 5
            while x < length:
                depth, run = r(4), r(4) + 5
                self.tiles[: depth + 1, x : x + run] = GROUND
                x += run
        self.hollow(overground=level_type == 0)

    def hollow(self, overground):
        g = np.pad(self.tiles == GROUND, 1, mode="edge")
        inner = g[:-1, :-1] & g[1:, :-1] & g[:-1, 1:] & g[1:, 1:]
        a, b, c, d = inner[:-1, :-1], inner[:-1, 1:], inner[1:, :-1], inner[1:, 1:]
        count = a.astype(int) + b + c + d
        fill = (count == 0) | (count == 3)
        if overground:
            fill |= (count == 4) | ((count == 2) & (a == d))
        self.tiles[fill & (self.tiles == GROUND)] = FILL

    def floor(self, a, b):
        f = 14 - self.r(4)
        self.tiles[f:, a:b] = GROUND
        return f

    def flat(self, x0):
        n = self.r(10) + 2
        f = self.floor(x0, x0 + n)
        if n > 5:
            self.decorate(x0, x0 + n, f)
        return n

    def hills(self, x0):
        r = self.r
        n = r(10) + 10
        top = f = self.floor(x0, x0 + n)
        self.enemies(x0 + 1, x0 + n - 1, f - 1)
        marked, last = set(), False
        while not last:
            top -= 2 + r(3)
            if top <= 0:
                break
            width = r(5) + 3
            a = r(n - width - 2) + 1
            if marked & {a - 1, a, a + width, a + width + 1}:
                break
            marked |= {a, a + width}
            self.enemies(x0 + a, x0 + a + width, top - 1)
            if last := r(4) == 0:
                self.decorate(x0 + a - 1, x0 + a + width + 1, top)
            for x in range(x0 + a, x0 + a + width):
                for y in range(top, f):
                    if self.tiles[y, x] == EMPTY:
                        self.tiles[y, x] = PLATFORM if y == top else HILL
        return n

    def pipes(self, x0):
        r = self.r
        n = r(10) + 5
        f = self.floor(x0, x0 + n)
        p = x0 + 1 + r(4)
        top = f - r(2) - 2
        for x in range(x0, x0 + n):
            if x > p + 1:
                p += 3 + r(4)
                top = f - r(2) - 2
            if p >= x0 + n - 2:
                p += 10
            if x == p and r(11) < self.d + 1:
                self.spawns[top, x] = PIRANHA
            if x in (p, p + 1):
                self.tiles[top:f, x] = PIPE
        return n

    def gap(self, x0):
        bank, hole = self.r(4) + 2, self.r(2) + 2
        n = 2 * bank + hole
        stairs = self.r(3) == 0
        f = self.floor(x0, x0 + n)
        self.tiles[:, x0 + bank : x0 + n - bank] = EMPTY
        for i in range(bank if stairs else 0):
            self.tiles[f - i + 1 : f, x0 + i] = STAIR
            self.tiles[f - i + 1 : f, x0 + n - 1 - i] = STAIR
        return n

    def cannons(self, x0):
        r = self.r
        n = r(10) + 2
        f = self.floor(x0, x0 + n)
        p = x0 + 1 + r(4)
        for x in range(x0, x0 + n):
            if x > p:
                p += 2 + r(4)
            if p == x0 + n - 1:
                p += 10
            top = f - r(4) - 1
            if x == p:
                self.tiles[top:f, x] = CANNON_BASE
                self.tiles[top, x] = MUZZLE
        return n

    def enemies(self, a, b, row):
        r, d = self.r, self.d
        for x in range(a, b):
            if r(35) < d + 1:
                t = r(4)
                if d < 3:
                    t = r(3) if d else 2
                self.spawns[row, x] = (3, 5, 1, 8)[t] + (r(35) < d)

    def decorate(self, a, b, f):
        r = self.r
        self.enemies(a + 1, b - 1, f - 1)
        lo, hi = a + 1 + r(4), b - 1 - r(4)
        if f > 2 and hi - lo > 1:
            self.tiles[f - 2, lo:hi] = COIN
        lo, hi = a + 1 + r(4), b - 1 - r(4)
        if f > 4 and hi - lo > 2:
            for x in range(lo, hi):
                if x not in (a + 1, b - 2) and r(3) == 0:
                    self.tiles[f - 4, x] = QUESTION_POWER if r(4) == 0 else QUESTION_COIN
                elif r(4) == 0:
                    self.tiles[f - 4, x] = BRICK_POWER if r(4) == 0 else BRICK_COIN
                else:
                    self.tiles[f - 4, x] = BRICK
