"""Decide before each step of a launch what its ranks record, when a save is copied, and when enough is seen."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from compat.rehearsal.kills import KillPoints
from compat.rehearsal.saves import Save, SaveFolder, kind_of
from compat.worker.watching.trace import Orders

OpenFiles = Callable[[], Collection[Path]]
GUESSES_KEPT = 4
# The next save is awaited for this many times the steps before the first, and for at least this many steps.
INTERVALS_AWAITED, STEPS_AWAITED = 3, 30
STEPS_AFTER_A_KILL = 2


@dataclass(kw_only=True)
class Director:
    """A director finds the saves of a launch. Its subclasses say which steps matter."""

    folder: SaveFolder
    scratch: Path
    compared_steps: int
    weighed_step: int  # the weights are compared whole after this many steps
    keeps_values: bool  # another stack or topology needs the values, and not just their hashes
    say: Callable[[str], None]
    trained_bytes: int = 0
    saves: list[Save] = field(default_factory=list)
    following: Save | None = None  # the next save of the kind that is resumed from
    _on_the_way: tuple[Path, ...] = ()
    _guesses: list[int] = field(default_factory=list)

    def before_step(self, step: int, is_busy: bool, open_files: OpenFiles) -> Orders:
        if step == 1:  # what is saved before any step is no checkpoint of the training
            self.folder.wait_until_whole(open_files)
            self.folder.mark()
        elif not is_busy and self.folder.has_changed():
            self._look(step, open_files)
        is_after_save = bool(self.saves) and self.saves[-1].step == step - 1
        orders = self._orders(step, is_after_save, is_busy)
        if is_busy:
            orders["settle"] = True
        if self.keeps_values and (orders.get("before") or orders.get("after")):
            orders["spill"] = str(self.scratch / f"values{step}")
        return orders

    def after_step(self, step: int, open_files: OpenFiles) -> None:
        """Look again, once the work that ran beside this step has ended."""
        if not (self.folder.has_changed() and self._look(step, open_files)):
            self._note_guess(step)

    def after_exit(self, steps: int) -> None:
        if steps:
            self._look(steps + 1, list)

    def follow_file_calls(self, listener: int) -> None:
        raise NotImplementedError

    def _note_guess(self, step: int) -> None:
        self._guesses = [*self._guesses, step][-GUESSES_KEPT:]

    def _look(self, step: int, open_files: OpenFiles) -> bool:
        self.folder.wait_until_whole(open_files)
        if not (written := self.folder.take_save(self.trained_bytes)):
            return False
        number, resumed = len(self.saves) + 1, self._resumed_save()
        is_following = False
        if resumed and not self.following:
            is_following = kind_of(resumed.written[0]) in map(kind_of, written)
            # What was saved on the way to the next checkpoint, such as the best model, is compared with it.
            self._on_the_way = written = tuple(dict.fromkeys([*written, *self._on_the_way]))
        is_copied = is_following or self._is_chosen(number)
        copy = self.folder.copy_to(self.scratch / f"save{number}") if is_copied else None
        written = tuple(path for path in written if not copy or path in copy.listing)
        self.saves.append(Save(step - 1, written, copy, tuple(each - 1 for each in self._guesses)))
        self._guesses = []
        self.following = self.saves[-1] if is_following else self.following
        if is_copied:
            self._found(self.saves[-1])
        return True

    def _orders(self, step: int, is_after_save: bool, is_busy: bool) -> Orders:
        raise NotImplementedError

    def _resumed_save(self) -> Save | None:
        raise NotImplementedError

    def _is_chosen(self, number: int) -> bool:
        return False

    def _found(self, save: Save) -> None:
        pass


@dataclass(kw_only=True)
class FirstRun(Director):
    """The first run goes on past the chosen save, for the steps that are compared and up to its next save."""

    checkpoint: int
    also_record: int = 0  # an earlier try showed that the save holds the state before this step
    kill_points: KillPoints | None = None
    _is_holding: bool = False

    @property
    def chosen(self) -> Save | None:
        return self.saves[self.checkpoint - 1] if len(self.saves) >= self.checkpoint else None

    @property
    def interval(self) -> int:
        """Return the number of steps between the chosen save and the one before it, or the start."""
        steps = [0, *(save.step for save in self.saves)]
        return max(1, steps[self.checkpoint] - steps[self.checkpoint - 1])

    def _orders(self, step: int, is_after_save: bool, is_busy: bool) -> Orders:
        chosen, number = self.chosen, len(self.saves) + (0 if is_after_save else 1)
        may_follow = bool(chosen) and (not self.following or self.following.step == step - 1)
        is_needed = number == self.checkpoint or (may_follow and bool(self.kill_points))
        before = (is_needed and (is_after_save or is_busy)) or step == self.also_record
        firsts = [chosen.step + 1, *(each + 1 for each in chosen.other_steps)] if chosen else self._guesses
        after = step - self.weighed_step + 1 in (*firsts, self.also_record or None, step if before else None)
        first = self.also_record or (chosen.step + 1 if chosen else step + 1)
        orders = Orders(before=before, after=after, stop=self._has_seen_enough(step - 1, is_busy))
        orders["settings"] = before or first <= step
        orders["surroundings"] = before or first <= step <= first + self.compared_steps
        if chosen and self.kill_points and not self._is_holding:
            orders["hold_file_calls"] = self._is_holding = True
        return orders

    def _has_seen_enough(self, steps: int, is_busy: bool) -> bool:
        if not (chosen := self.chosen) or steps < chosen.step + self.compared_steps:
            return False
        if following := self.following:
            return steps >= following.step + (STEPS_AFTER_A_KILL if self.kill_points else 0)
        return steps >= chosen.step + max(INTERVALS_AWAITED * self.interval, STEPS_AWAITED) + is_busy

    def follow_file_calls(self, listener: int) -> None:
        assert self.kill_points
        self.kill_points.follow(listener)

    def _note_guess(self, step: int) -> None:
        for old in self._guesses[: 1 - GUESSES_KEPT] if not self.chosen else ():
            shutil.rmtree(self.scratch / f"values{old}", ignore_errors=True)
        super()._note_guess(step)

    def _resumed_save(self) -> Save | None:
        return self.chosen

    def _is_chosen(self, number: int) -> bool:
        return number == self.checkpoint

    def _found(self, save: Save) -> None:
        self.say(f"  saved after step {save.step:,}")
        if self.following and self.kill_points:
            self.kill_points.is_over = True


@dataclass(kw_only=True)
class Restart(Director):
    """A restart takes as many steps as the first run took after its save."""

    steps: int
    resumed: Save
    warm_up: int = 0  # it takes so many steps before it loads the checkpoint

    def _orders(self, step: int, is_after_save: bool, is_busy: bool) -> Orders:
        own = step - self.warm_up
        stop = own > self.steps + (is_busy and not self.following)
        is_near = own <= 1 + self.compared_steps
        return Orders(before=own == 1, after=own == self.weighed_step, settings=True, surroundings=is_near, stop=stop)

    def _resumed_save(self) -> Save | None:
        return self.resumed
