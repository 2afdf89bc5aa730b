"""Who holds how much memory, and who is next. It has no clock and does no I/O.

Each call has an account, which it resizes as it goes from phase to phase. An eighth of the budget
is a pool for small calls, and the rest a pool for any call. In each pool:

1. The oldest call that waits is the head. Others pass it only with memory that it will not need.
2. A call that waits for what a slow caller holds is no head, so others do not wait with it. Only
   callers that came before it began to wait count, so it cannot be passed for ever.
3. An upload starts once there is room for what it expects to need beside the older bodies that
   have yet to run. That is a guess, which only makes rule 4 rare.
4. If calls wait for each other's memory, the youngest are told to step aside: to give back all
   that they hold, and keep their place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import is_not
from threading import Lock

from tensorops.errors import TooLargeError, UnavailableError

_SMALL_BYTES = 16 << 20


def overloaded() -> UnavailableError:
    return UnavailableError("the server is overloaded; try again shortly")


@dataclass(slots=True, eq=False)
class Account:
    """Only the ledger writes to it. Its times are counts of the ledger's events."""

    opened: int
    pool: Pool | None = None
    held: int = 0
    peak: int = 0
    granted: int = 0
    """When it last grew."""
    expected: int = 0
    """During an upload, a guess at all that the call will need."""
    slow: bool = False
    """Whether its caller is keeping it waiting."""
    lent: int = 0
    """What a slow upload has given back for now, and will ask for again."""
    wish: Wish | None = None


@dataclass(slots=True, eq=False)
class Wish:
    """A place in a queue."""

    account: Account
    pool: Pool
    nbytes: int
    expected: int
    since: int
    notify: Callable[[], object]
    step_aside: bool = False


@dataclass(slots=True, eq=False)
class Pool:
    capacity: int
    used: int = 0
    accounts: set[Account] = field(default_factory=set)
    queue: list[Wish] = field(default_factory=list)
    """The oldest call first."""

    def held_by(self, counts: Callable[[Account], object], *but: Account) -> int:
        return sum([each.held for each in self.accounts if counts(each) and each not in but])

    def has_room(self, account: Account, nbytes: int) -> bool:
        return self.used + nbytes - account.held * (account.pool is self) <= self.capacity

    def behind_slow_callers(self, wish: Wish) -> bool:
        slow = self.held_by(lambda each: each.slow and each.opened < wish.since, wish.account)
        return slow + wish.nbytes > self.capacity

    def behind_bodies(self, account: Account, expected: int) -> bool:
        if account.held or not expected or self.used + expected <= self.capacity:
            return False
        bodies = self.held_by(
            lambda a: a.opened < account.opened and (a.wish or a.expected) and not a.slow
        )
        return bodies + min(expected, self.capacity) > self.capacity

    def shortfall(self, wish: Wish) -> int:
        """What it would still lack if every call that is not waiting had ended."""
        return self.held_by(lambda each: each.wish, wish.account) + wish.nbytes - self.capacity

    def head(self) -> Wish | None:
        able = (
            wish
            for wish in self.queue
            if not (
                self.behind_slow_callers(wish) or self.behind_bodies(wish.account, wish.expected)
            )
        )
        oldest = next(able, None)
        if oldest is None or self.shortfall(oldest) <= 0:
            return oldest
        # One that is in its way, and can run, frees more by running than by stepping aside.
        in_the_way = (w for w in able if w.account.pool is self and w.account.opened < oldest.since)
        return next((wish for wish in in_the_way if self.shortfall(wish) <= 0), oldest)

    def admits(self, account: Account, nbytes: int, expected: int, head: Wish | None) -> bool:
        if not self.has_room(account, nbytes) or self.behind_bodies(account, expected):
            return False
        # An older call does not pass the head: it was there first.
        if head is None or account is head.account or account.opened < head.account.opened:
            return True
        passed = self.held_by(
            lambda each: each.wish or each.slow or each.granted > head.since, account, head.account
        )
        return passed + nbytes + head.nbytes <= self.capacity


class Ledger:
    """Any thread may use it, and no method blocks."""

    def __init__(self, budget: int, max_queue: int) -> None:
        self.budget = budget
        self._reserved = Pool(budget // 8)
        self._common = Pool(budget - self._reserved.capacity)
        self.largest = self._common.capacity
        """The most that one call may hold."""
        self.small = min(_SMALL_BYTES, self._reserved.capacity // 2)
        """A call is small if it needs no more than this."""
        self._max_queue = max_queue
        self._events = count(1)
        self._lock = Lock()

    @property
    def used(self) -> int:
        return self._reserved.used + self._common.used

    @property
    def waiting(self) -> int:
        return len(self._reserved.queue) + len(self._common.queue)

    def open(self) -> Account:
        return Account(next(self._events))

    def take(self, account: Account, nbytes: int, expected: int = 0) -> bool:
        """Hold `nbytes` in all, if they can be had now."""
        with self._lock:
            return self._take(account, nbytes, expected)

    def ask(
        self, account: Account, nbytes: int, expected: int, notify: Callable[[], object]
    ) -> None:
        """Take them, or queue for them as `account.wish`.

        `notify` is called when that has been granted, or the call is to step aside. It must not
        use the ledger.
        """
        with self._lock:
            if self._take(account, nbytes, expected):
                return
            pool = self._pools(nbytes, expected)[0]
            if len(pool.queue) >= self._max_queue:
                raise overloaded()
            account.slow = False
            account.wish = Wish(account, pool, nbytes, expected, next(self._events), notify)
            pool.queue.append(account.wish)
            pool.queue.sort(key=lambda wish: wish.account.opened)
            self._serve()

    def keep(self, account: Account, nbytes: int) -> None:
        """Give back all but `nbytes`."""
        with self._lock:
            self._book(account, account.pool, min(nbytes, account.held))
            self._serve()

    def step_aside(self, account: Account) -> None:
        """Give back all, unless the wish has been granted meanwhile."""
        with self._lock:
            if account.wish:
                self._book(account, None, 0)
                self._serve()

    def set_slow(self, account: Account, slow: bool) -> None:
        with self._lock:
            account.slow = slow
            self._serve()

    def lend(self, account: Account, in_use: int) -> bool:
        """Give back what a slow upload has not filled, if somebody waits for memory.

        All loans together stay within the pool's size, which bounds what may have to step aside.
        """
        with self._lock:
            pool, idle = account.pool, account.held - in_use
            if not (pool and pool.queue and account.expected and idle > 0):
                return False
            if idle + sum([each.lent for each in pool.accounts]) > pool.capacity:
                return False
            account.lent += idle
            self._book(account, pool, in_use)
            self._serve()
            return True

    def close(self, account: Account) -> None:
        """Give back all, and any place in a queue."""
        with self._lock:
            if wish := account.wish:
                wish.pool.queue.remove(wish)
                account.wish = None
            self._book(account, None, 0)
            self._serve()

    def _pools(self, nbytes: int, expected: int) -> tuple[Pool, ...]:
        if nbytes <= self.small >= expected:
            return self._reserved, self._common
        if nbytes > self.largest:
            raise TooLargeError(
                f"the call could need {nbytes} bytes of memory, "
                f"past this server's budget of {self.largest} for one call"
            )
        return (self._common,)

    def _take(self, account: Account, nbytes: int, expected: int) -> bool:
        for pool in self._pools(nbytes, expected):
            shrinks = account.pool is pool and nbytes <= account.held
            if shrinks or pool.admits(
                account, nbytes, expected, pool.head() if pool.queue else None
            ):
                self._grant(account, pool, nbytes, expected)
                self._serve()
                return True
        return False

    def _grant(self, account: Account, pool: Pool, nbytes: int, expected: int) -> None:
        if nbytes > account.held or account.pool is not pool:
            account.granted = next(self._events)
        if account.lent:
            account.lent = max(account.lent - max(nbytes - account.held, 0), 0) if expected else 0
        account.expected, account.peak = expected, max(account.peak, nbytes)
        self._book(account, pool, nbytes)

    def _book(self, account: Account, pool: Pool | None, nbytes: int) -> None:
        if pool and pool is account.pool and nbytes:
            pool.used, account.held = pool.used + nbytes - account.held, nbytes
            return
        if account.pool:
            account.pool.used -= account.held
            account.pool.accounts.discard(account)
        account.pool, account.held = pool if nbytes else None, nbytes
        if account.pool:
            account.pool.used += nbytes
            account.pool.accounts.add(account)

    def _serve(self) -> None:
        if not (self._reserved.queue or self._common.queue):
            return
        while self._serve_one():
            pass
        for pool in (self._reserved, self._common):
            if head := pool.head():
                self._make_way(pool, pool.shortfall(head), partial(is_not, head))
        # Small bodies that wait to become large calls must leave room for small calls.
        visitors = self._reserved.held_by(lambda each: each.wish and each.wish.pool is self._common)
        excess = visitors - self._reserved.capacity // 2
        self._make_way(self._reserved, excess, lambda wish: wish.pool is self._common)

    def _serve_one(self) -> bool:
        heads = {pool: pool.head() for pool in (self._reserved, self._common)}
        for wish in (*self._reserved.queue, *self._common.queue):
            account = wish.account
            for pool in self._pools(wish.nbytes, wish.expected):
                if pool.admits(account, wish.nbytes, wish.expected, heads[pool]):
                    wish.pool.queue.remove(wish)
                    account.wish = None
                    self._grant(account, pool, wish.nbytes, wish.expected)
                    wish.notify()
                    return True
        return False

    def _make_way(self, pool: Pool, nbytes: int, may_go: Callable[[Wish], bool]) -> None:
        if nbytes <= 0:
            return
        wishes = [each.wish for each in pool.accounts if each.wish and may_go(each.wish)]
        # Those that have been told already count first, then the youngest.
        for wish in sorted(wishes, key=lambda w: (not w.step_aside, -w.account.opened)):
            if not wish.step_aside:
                wish.step_aside = True
                wish.notify()
            if (nbytes := nbytes - wish.account.held) <= 0:
                return
