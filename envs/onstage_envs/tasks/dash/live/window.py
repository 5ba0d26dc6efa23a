"""A window on a live instance, for a person to play in."""

import os
import threading
import time

from onstage_envs.tasks.dash.game.drawing import HEIGHT, WIDTH, draw
from onstage_envs.tasks.dash.live.instance import Instance
from onstage_protos.runtime.errors import InputError

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame

_FRAME_SECONDS = 1 / 65  # Just under two ticks.
_BUTTON_KEYS = (pygame.K_SPACE, pygame.K_UP, pygame.K_w)


class Window:
    """Space, up, W or a mouse button is the game's button. Escape or closing it sets `stop`."""

    def __init__(self, instance: Instance, stop: threading.Event) -> None:
        self._instance = instance
        self._stop = stop
        self._down: set[int] = set()
        self._draw_at = 0.0
        try:
            pygame.display.init()
            self._screen = pygame.display.set_mode((WIDTH, HEIGHT))
        except pygame.error as error:
            raise InputError(f"can't open a window: {error}") from None
        if pygame.display.get_driver() == "offscreen":
            raise InputError("can't open a window: there is no display")
        pygame.display.set_caption("dash")

    def attend(self) -> None:
        """Call between ticks."""
        tapped = False
        for event in pygame.event.get():
            key = getattr(event, "key", None)
            if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
                self._stop.set()
            elif event.type == pygame.MOUSEBUTTONDOWN or (
                event.type == pygame.KEYDOWN and key in _BUTTON_KEYS
            ):
                self._down.add(key or 0)
                tapped = True
            elif event.type in (pygame.MOUSEBUTTONUP, pygame.KEYUP):
                self._down.discard(key or 0)
        self._instance.pressed = tapped or bool(self._down)
        if (now := time.monotonic()) >= self._draw_at:
            self._draw_at, game = now + _FRAME_SECONDS, self._instance.game
            picture = draw(game.level, game.player)
            self._screen.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"))
            pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()
