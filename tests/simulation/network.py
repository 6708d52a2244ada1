"""Simulated time, and a network that loses, repeats, delays and so reorders messages."""

import heapq
import itertools
import random
from collections import Counter


class Network:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now_ms = 0
        self.faulty = True
        # Each seed has its own weather, so calm runs go deep and rough ones go wrong.
        self.roughness = self.random.choice([0.02, 0.08, 0.2])
        self.happened = Counter()
        self.trace = []
        self._due = []
        self._order = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def note(self, who, what, detail=""):
        self.happened[what] += 1
        self.trace.append(f"{self.now_ms:>6} ms  {who:<8} {what} {detail}".rstrip())

    def fault(self, who, what, weight=1.0, detail=""):
        if struck := self.faulty and self.chance(self.roughness * weight):
            self.note(who, what, detail)
        return struck

    def after(self, delay_ms, action, *arguments):
        heapq.heappush(self._due, (self.now_ms + delay_ms, next(self._order), action, arguments))

    def every(self, period_ms, action):
        def again():
            action()
            self.every(period_ms, action)

        self.after(self.random.randint(period_ms // 2, period_ms * 3 // 2), again)

    def send(self, label, receive, *message):
        if self.fault("network", "loses", detail=label):
            return
        for _ in range(1 + self.fault("network", "repeats", detail=label)):
            slow = self.fault("network", "delays", detail=label)
            self.after(self.random.randint(1, 1200 if slow else 15), receive, *message)

    def run_until(self, end_ms):
        while self._due[0][0] <= end_ms:
            self.now_ms, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)
        self.now_ms = end_ms
