"""The game as plain scalar Python, an object per sprite: the reference for the JAX one."""

from collections import Counter

import numpy as np

F = np.float32
USED, BRICK, COIN, MUZZLE, PLATFORM = 4, 5, 10, 12, 14
SOLID = {1, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13}
SEEN_AS = np.array([0, 5, 5, 5, 5, 2, 2, 2, 1, 1, 3, 4, 4, 4, 6, 0], np.uint8)
BULLET, PIRANHA, SHELL, MUSHROOM, FLOWER, FIREBALL = 7, 10, 11, 12, 13, 14
WALKERS, WINGED, KOOPAS, RED, SPIKY = (
    {1, 2, 3, 4, 5, 6, 8, 9},
    {2, 4, 6, 9},
    {3, 4, 5, 6},
    {3, 4},
    {8, 9},
)
MARIO = -1


def cell(v):
    return int(v / 16)


class Body:
    def __init__(self, kind, x, y, facing=0, vy=0, home=None):
        self.kind, self.facing, self.home = kind, facing, home
        self.x, self.y, self.vx, self.vy = F(x), F(y), F(0), F(vy)
        self.w = 2 if kind == PIRANHA else 4
        self.h = 24 if kind in KOOPAS else 8 if kind == FIREBALL else 12
        self.winged = kind in WINGED
        self.on_ground = self.carried = self.spent = self.dying = self.flat = self.removed = False
        self.countdown = self.age = self.wait = 0


class ReferenceGame:
    def __init__(self, tiles, spawns, exit_column, time_limit=200, mode=2, start=(32, 0)):
        self.tiles, self.spawns = np.array(tiles), np.array(spawns)
        self.rows, self.length = self.tiles.shape
        self.exit_column, self.clock, self.mode = int(exit_column), 15 * int(time_limit), int(mode)
        self.mario = Body(MARIO, *start, facing=1)
        self.sprites, self.new, self.shell_attacks, self.fire_attacks = [], [], [], []
        self.in_range, self.held = range(0), None
        self.status = self.t = self.coins = self.kills = self.mushrooms = self.flowers = 0
        self.jump = self.invulnerable = self.wall_jump_speed = 0
        self.frozen = self.sliding = self.ducking = self.may_jump = self.speed = False
        self.events = Counter()  # lets a test check that its games reached the rare rules
        self.tick(0)

    def tile(self, col, row):
        if row < 0:
            return 0
        return self.tiles.item(min(row, self.rows - 1), min(max(col, 0), self.length - 1))

    def write(self, col, row, tile):
        if 0 <= col < self.length and 0 <= row < self.rows:
            self.tiles[row, col] = tile

    def collect(self, col, row):
        if self.tile(col, row) == COIN:
            self.coins += 1
            self.write(col, row, 0)

    def resize(self):
        self.mario.h = 24 if self.mode and not self.ducking else 12

    def create(self, sprite):
        self.new.append(sprite)
        self.move_sprite(sprite)

    def knock_out(self, s, vx, vy=-5):
        s.dying, s.countdown, s.vx, s.vy = True, 100, F(vx), F(vy)
        if s.home:
            self.spawns[s.home] = 0

    def bump(self, col, row, can_break):
        tile = self.tile(col, row)
        if not 5 <= tile <= 9:
            return
        self.events["jolt_coin"] += self.tile(col, row - 1) == COIN
        self.collect(col, row - 1)
        for s in self.sprites:
            if s.x + s.w > 16 * col and s.x - s.w < 16 * col + 16 and cell(s.y - 1) == row - 1:
                self.events["jolt_sprite"] += 1
                if (s.kind in WALKERS or s.kind == PIRANHA) and not s.dying:
                    self.knock_out(s, -2 * self.mario.facing)
                elif s.kind in (SHELL, MUSHROOM):
                    s.facing, s.vy = -self.mario.facing, F(-10)
        if tile != BRICK:
            self.write(col, row, USED)
        elif can_break:
            self.write(col, row, 0)
        if tile in (6, 8):
            self.coins += 1
        elif tile in (7, 9):
            self.create(Body(FLOWER if self.mode else MUSHROOM, 16 * col + 8, 16 * row + 8, 1))

    def probe(self, b, x, y, falling=False, up=False, sideways=False):
        col, row = cell(x), cell(y)
        if (col, row) == (cell(b.x), cell(b.y)):
            return False
        tile = self.tile(col, row)
        blocked = tile in SOLID or (falling and tile == PLATFORM)
        if b.kind == MARIO:
            self.collect(col, row)
            if blocked and up:
                self.bump(col, row, self.mode > 0)
        elif b.kind == SHELL and blocked and sideways:
            self.events["shell_bump"] += 5 <= tile <= 9
            self.bump(col, row, True)
        return blocked

    def step_x(self, b, s):
        sign = 1 if s > 0 else -1
        edge = b.x + s + sign * b.w
        hits = [self.probe(b, edge, y, sideways=True) for y in (b.y - b.h, b.y - b.h // 2, b.y)]
        if b.kind == MARIO:
            self.sliding = all(hits)
        if b.kind in RED and b.on_ground:
            below = self.tile(cell(edge), int(b.y / 16 + 1))
            hits.append(below not in SOLID and below != PLATFORM)
        if not any(hits):
            b.x += s
            return False
        b.x = F(int((b.x + b.w) / 16 + 1) * 16 - b.w - 1 if s > 0 else cell(b.x - b.w) * 16 + b.w)
        b.vx = F(0)
        return True

    def step_y(self, b, s):
        sides = (b.x - b.w, b.x + b.w)
        if s > 0:
            if any(self.probe(b, x, b.y + s + i, falling=i) for i in (0, 1) for x in sides):
                b.y = F(int((b.y - (b.kind == MARIO)) / 16 + 1) * 16 - 1)
                b.on_ground = True
                return True
        elif any(self.probe(b, x, b.y + s - b.h, up=True) for x in (b.x, *sides)):
            b.y, b.vy = F(cell(b.y - b.h) * 16 + b.h), F(0)
            if b.kind == MARIO:
                self.jump = 0
            return True
        b.y += s
        return False

    def move(self, step, b, distance):
        while abs(distance) > 8:
            part = F(8 if distance > 0 else -8)
            if step(b, part):
                return True
            distance -= part
        return distance != 0 and step(b, distance)

    def walk(self, s, speed):
        s.vx = F(speed * s.facing)
        if self.move(self.step_x, s, s.vx):
            if s.kind == FIREBALL:
                s.spent, s.vy = True, F(-5)
            else:
                s.facing = -s.facing
        s.on_ground = False
        self.move(self.step_y, s, s.vy)
        s.vx *= F(0.89)
        if s.kind == FIREBALL:
            s.vy = (F(-10) if s.on_ground else s.vy) * F(0.95) + F(0 if s.on_ground else 1.5)
        elif s.winged:
            s.vy = F(-10) if s.on_ground else s.vy * F(0.95) + F(0.6)
        else:
            s.vy = s.vy * F(0.85) + F(0 if s.on_ground else 2)

    def move_piranha(self, s):
        home_y = 16 * s.home[0] + 24
        if s.y >= home_y:
            s.y = F(home_y)
            s.wait += 1
            s.vy = F(-8 if s.wait > 40 and int(abs(self.mario.x - s.x)) > 24 else 0)
        else:
            s.wait = 0
        s.y += s.vy
        s.vy = F(float(s.vy) * 0.9) + F(0.1)

    def move_sprite(self, s):
        s.shown = (cell(s.x), cell(s.y))
        if s.carried:
            self.shell_attacks.append(s)
        elif s.dying:
            s.countdown -= 1
            s.removed |= s.countdown == 0
            if not s.flat:
                s.x += s.vx
                s.y += s.vy
                s.vy = F(float(s.vy) * 0.95) + F(1)
        elif s.kind in (MUSHROOM, FLOWER) and s.age < 9:
            s.age += 1
            s.y -= 1
        elif s.kind in WALKERS or s.kind == MUSHROOM:
            self.walk(s, 1.75)
        elif s.kind == SHELL:
            if abs(s.vx) > 2:
                s.facing = 1 if s.vx > 0 else -1
            if s.facing:
                self.shell_attacks.append(s)
            self.walk(s, 11)
        elif s.kind == BULLET:
            s.x += 4 * s.facing
        elif s.kind == PIRANHA:
            self.move_piranha(s)
        elif s.kind == FIREBALL and s.spent:
            s.removed = True
        elif s.kind == FIREBALL:
            self.fire_attacks.append(s)
            self.walk(s, 8)

    def move_mario(self, keys, fireballs):
        m = self.mario
        left, right, down, jump, speed = (bool(keys >> bit & 1) for bit in range(5))
        self.invulnerable = max(self.invulnerable - 1, 0)
        self.was_on_ground = m.on_ground
        if m.on_ground:
            self.ducking = down and self.mode > 0
        self.resize()
        if abs(m.vx) > 2:
            m.facing = 1 if m.vx > 0 else -1
        if not (jump or (self.jump < 0 and not m.on_ground and not self.sliding)):
            self.jump = 0
        elif self.jump < 0:
            m.vx, m.vy = F(self.wall_jump_speed), F(2 * self.jump)
            self.jump += 1
        elif m.on_ground and self.may_jump:
            self.jump, m.vy = 7, 7 * F(-1.9)
            m.on_ground = self.sliding = False
        elif self.sliding and self.may_jump:
            self.wall_jump_speed = -6 * m.facing
            self.jump, m.vx, m.vy, m.facing = -6, F(self.wall_jump_speed), F(-12), -m.facing
            m.on_ground = self.sliding = False
        elif self.jump > 0:
            m.vy = self.jump * F(-1.9)
            self.jump -= 1
        for held, way in ((left, -1), (right, 1)):
            if held and not self.ducking:
                self.sliding &= m.facing == way
                m.vx += way * F(1.2 if speed else 0.6)
                if self.jump >= 0:
                    m.facing = way
        if not (left or right) or self.ducking or m.on_ground or m.vy < 0:
            self.sliding = False
        if self.mode == 2 and speed and not self.speed and fireballs < 2:
            self.events["frozen_throw"] += self.frozen
            self.create(Body(FIREBALL, m.x + 6 * m.facing, m.y - 20, m.facing, vy=4))
        self.speed, self.frozen = speed, False
        self.may_jump = (m.on_ground or self.sliding) and not jump
        if abs(m.vx) < 0.5:
            m.vx = F(0)
        if self.sliding:
            m.vy *= F(0.5)
        m.on_ground = False
        self.move(self.step_x, m, m.vx)
        self.move(self.step_y, m, m.vy)
        if m.y > 16 * self.rows + 16:
            self.status, self.frozen = 2, True
        if m.x < 0:
            m.x = m.vx = F(0)
        if m.x > 16 * self.exit_column:
            m.x, self.status, self.frozen = F(16 * self.exit_column), 1, True
        m.vx *= F(0.89)
        m.vy = m.vy * F(0.85) + F(0 if m.on_ground else 3)
        if shell := self.held:
            shell.x, shell.y = m.x + 8 * m.facing, m.y - 2
            if not speed:
                shell.carried, shell.facing, self.held = False, m.facing, None
                shell.x += 8 * m.facing

    def bounce(self, s):
        if not self.frozen:
            self.move(self.step_y, self.mario, s.y - s.h // 2 - self.mario.y)
            self.jump, self.mario.vy, self.invulnerable = 8, 8 * F(-1.9), 1
            self.mario.on_ground = self.sliding = False

    def change_mode(self, mode):
        self.mode, self.frozen = mode, True
        self.resize()

    def hurt(self):
        if self.frozen or self.invulnerable:
            return
        if self.mode == 0:
            self.status, self.frozen = 2, True
        else:
            self.change_mode(self.mode - 1)
            self.invulnerable = 32

    def touch(self, s):
        m = self.mario
        dx, dy = m.x - s.x, m.y - s.y
        reach = 12 if s.kind in WALKERS else 8 if s.kind == PIRANHA else 16
        if s.dying or s.carried or s.kind == FIREBALL or not (abs(dx) < reach and -s.h < dy < m.h):
            return
        self.events["frozen_touch"] += self.frozen
        stomp = m.vy > 0 and dy <= 0 and not (m.on_ground and self.was_on_ground)
        if s.kind in (MUSHROOM, FLOWER):
            s.removed = True
            if not self.frozen:
                self.events["spare_mushroom"] += s.kind == MUSHROOM and self.mode > 0
                self.mushrooms += s.kind == MUSHROOM
                self.flowers += s.kind == FLOWER
                gives = 1 if s.kind == MUSHROOM else 2
                if self.mode < gives:
                    self.change_mode(gives)
                else:
                    self.coins += 1
        elif s.kind == SHELL and s.facing == 0:
            if self.speed and not (stomp and self.frozen):
                self.events["second_shell"] += self.held is not None
                self.held, s.carried = s, True
            elif stomp:
                self.bounce(s)
            else:
                self.invulnerable = 1
            s.facing = m.facing
        elif not stomp or s.kind in SPIKY or s.kind == PIRANHA:
            self.hurt()
        else:
            self.bounce(s)
            if s.kind == SHELL:
                s.vx, s.facing = F(0), 0
            elif s.kind == BULLET:
                self.knock_out(s, 0, 1)
            elif s.winged:
                s.winged, s.vy = False, F(0)
            else:
                self.knock_out(s, 0, 0)
                s.flat, s.countdown = True, 10
                self.kills += 1
                if s.kind in KOOPAS:
                    self.create(Body(SHELL, s.x, s.y, vy=-5))

    def destroy(self, shell):
        shell.carried, shell.spent = False, True
        self.knock_out(shell, -2 * shell.facing)
        if self.held is shell:
            self.held = None

    def attack(self, a):
        for s in self.sprites:
            if a.spent:
                return
            if s is a or s.dying or s.kind > SHELL:
                continue
            if not (abs(a.x - s.x) < 16 and -s.h < a.y - s.y < a.h):
                continue
            if a.kind == FIREBALL:
                a.spent = True
                if s.kind not in (*SPIKY, BULLET) and not (s.kind == SHELL and s.facing):
                    self.knock_out(s, 2 * a.facing)
                    self.kills += s.kind != SHELL
            elif s.kind == SHELL:
                self.destroy(a)
                self.destroy(s)
            else:
                self.knock_out(s, *((0, 1) if s.kind == BULLET else (2 * a.facing, -5)))
                self.kills += s.kind != BULLET
                if self.held is a:
                    self.destroy(a)
                    self.kills += 1

    def spawn(self, cam):
        self.t += 1
        before, self.in_range = self.in_range, range(cell(cam) - 1, cell(cam + 320) + 2)
        for col in self.in_range:
            entered = col not in before and 0 <= col < self.length
            fires = (self.t - 2 * col) % 100 == 0
            if not (entered or fires):
                continue
            x = 16 * col + 8
            side = -1 if x > self.mario.x + 16 else 1 if x < self.mario.x - 16 else 0
            for row in range(self.rows):
                kind = self.spawns.item(row, col) if entered else 0
                if kind and all(s.home != (row, col) for s in self.sprites):
                    if kind == PIRANHA:
                        sprite = Body(kind, x + 7, 16 * row + 23, vy=-8, home=(row, col))
                        for _ in range(4):
                            self.move_piranha(sprite)
                    else:
                        sprite = Body(kind, x, 16 * row + 15, side or 1, home=(row, col))
                    self.create(sprite)
                if fires and side and self.tile(col, row) == MUZZLE:
                    self.create(Body(BULLET, x + 8 * side, 16 * row + 15, side))

    def tick(self, keys):
        if self.status:
            return
        m = self.mario
        self.clock -= 1
        cam = F(max(min(m.x - 160, 16 * self.length - 320), 0))
        for s in self.sprites:
            s.removed = not (-64 <= s.x - cam <= 384 and -64 <= s.y <= 16 * self.rows + 64)
        fireballs = sum(s.kind == FIREBALL and not s.removed for s in self.sprites)
        if self.clock == 0:
            self.status = 3
            m.vy += 2
            m.x += m.vx
            m.y += m.vy
        elif self.frozen:
            self.move_mario(keys, fireballs)
        else:
            self.spawn(cam)
            for s in self.sprites:
                self.move_sprite(s)
            self.move_mario(keys, fireballs)
            for s in self.sprites:
                self.touch(s)
            for attacker in self.shell_attacks + self.fire_attacks:
                self.attack(attacker)
            self.shell_attacks, self.fire_attacks = [], []
        self.sprites = [s for s in self.new + self.sprites if not s.removed]
        self.new = []

    def observe(self):
        m = self.mario
        left, top = cell(m.x) - 11, cell(m.y) - 11
        scene, sprites = np.zeros((2, 22, 22), np.uint8)
        r0, c0 = max(top, 0), max(left, 0)
        seen = SEEN_AS[self.tiles[r0 : max(top + 22, 0), c0 : left + 22]]
        scene[r0 - top :, c0 - left :][: seen.shape[0], : seen.shape[1]] = seen
        for s in self.sprites:
            col, row = s.shown
            if min(col, row) >= 0 and 0 < col - left < 22 and 0 < row - top < 22:
                sprites[row - top, col - left] = s.kind
        counts = ("status", "mode", "may_jump", "coins", "kills", "mushrooms", "flowers", "clock")
        return {
            **{name: getattr(self, name) for name in counts},
            **{name: getattr(m, name) for name in ("x", "y", "vx", "vy", "on_ground")},
            "carrying": self.held is not None,
            "scene": scene,
            "sprites": sprites,
        }
