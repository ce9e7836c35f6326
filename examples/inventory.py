"""Inventory control, in the business's own units, against a tuned reorder rule.

Each morning a shop orders up to six pallets, which arrive the next day. The wholesale price drifts, demand
peaks at the weekend, the supplier is closed on Sundays, and no order may overfill the store room.
"""

import functools

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from matinee import PPO, Agent, evaluate

PALLET = 20  # units
CAPACITY = 240
DEMAND = (14, 12, 14, 18, 28, 38, 16)  # the mean, from Monday to Sunday
PRICE, USUAL_COST, DELIVERY, HOLDING = 12.0, 8.0, 40.0, 0.1  # in euros; holding is for a unit and a night
DAYS = 91


class Shop(gymnasium.Env):
    """The reward is the day's profit, with the stock valued at its usual cost."""

    observation_space = Dict(stock=Box(0, CAPACITY, ()), cost=Box(0, np.inf, ()), weekday=Discrete(7))
    action_space = Discrete(7)  # pallets

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.cost = 0, 60, USUAL_COST
        return self.observe(), {}

    def step(self, pallets):
        sold = min(self.stock, self.np_random.poisson(DEMAND[self.day % 7]))
        bought = PALLET * int(pallets)
        profit = sold * (PRICE - USUAL_COST) - bought * (self.cost - USUAL_COST)
        profit -= DELIVERY * (bought > 0) + HOLDING * (self.stock - sold)
        self.day, self.stock = self.day + 1, self.stock - sold + bought
        self.cost = max(1.0, self.cost + 0.3 * (USUAL_COST - self.cost) + 0.6 * self.np_random.normal())
        return self.observe(), profit, False, self.day == DAYS, {}

    def observe(self):
        return {"stock": self.stock, "cost": self.cost, "weekday": self.day % 7}

    def action_masks(self):
        room = 0 if self.day % 7 == 6 else CAPACITY - self.stock
        return PALLET * np.arange(7) <= room


def reorder(obs, mask, below, up_to):
    """The textbook (s, S) rule: when the stock falls below one level, order up to another."""
    wanted = round((up_to - obs["stock"]) / PALLET) if obs["stock"] < below else 0
    return min(wanted, np.flatnonzero(mask)[-1])


def best_rule():
    """Tuned on other episodes than those that it is scored on."""
    levels = [(below, below + more) for below in range(30, 101, 10) for more in range(40, 121, 20)]
    rules = [functools.partial(reorder, below=below, up_to=up_to) for below, up_to in levels]
    return max(rules, key=lambda rule: evaluate(rule, Shop, episodes=20, seed=1).mean)


def train(seed=0):
    return Agent(PPO(gamma=0.95), Shop, seed=seed).learn(100_000)


if __name__ == "__main__":
    print("Profit in a quarter, over the same 100 quarters:")
    print("  reorder rule ", evaluate(best_rule(), Shop, episodes=100))
    print("  PPO          ", train().evaluate(100))
